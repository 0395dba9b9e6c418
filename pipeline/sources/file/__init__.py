"""A video file: decoding it, its damage, and the packets that outputs copy."""
