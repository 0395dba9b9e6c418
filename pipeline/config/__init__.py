"""The settings: their schema, their checks, and loading them from YAML and arguments."""
