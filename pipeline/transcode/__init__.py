"""The commands that make a video from saved results: `render` and `redact`."""
