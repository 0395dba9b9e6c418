"""Picks the frames that are worth labelling, and writes them as a data set."""
