"""`pipeline zones`: the editor of lines and zones, on a video file and a config."""
