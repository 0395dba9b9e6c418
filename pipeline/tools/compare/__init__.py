"""Two models on the same footage, with no labels: where they agree, and where not."""
