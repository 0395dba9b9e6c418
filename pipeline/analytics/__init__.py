"""The steps of postprocessing: ignored areas, the user's functions, tracks, zones and lines."""
