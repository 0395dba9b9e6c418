"""Wires one run from its settings: resources, streams, steps and outputs."""
