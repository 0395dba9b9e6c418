"""The plain way to the same results, and how far the fast way is from it."""
