"""One file on many decoders, a segment of whole GOPs on each."""
