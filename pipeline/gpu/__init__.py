"""CUDA contexts, memory, streams, events and graphs. Most modules here load GPU libraries."""
