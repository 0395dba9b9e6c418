"""Limits that are compiled into the kernels. In this folder, a change renews their cache."""

MOST_SLOTS = 4096  # of a stream's tracklets, and of its objects
