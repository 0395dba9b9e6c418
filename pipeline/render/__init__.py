"""Draws public results, on pictures and as subtitles."""
