"""Network and local cameras."""
