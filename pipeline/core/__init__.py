"""Results, pictures, events and protocols: what every other package speaks in."""
