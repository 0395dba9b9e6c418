"""FFmpeg through PyAV: containers, frames, conversion, encoding and muxing."""
