"""The live page and its HTTP routes. Needs the extra `serve`."""
