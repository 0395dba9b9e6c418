"""The Numba kernels of the tracker, zones and lines."""
