"""Where results go. Each output has its file or folder here, and `base.py` has what they share."""
