"""Cameras' own packets, copied into segments and clips without decoding them."""
