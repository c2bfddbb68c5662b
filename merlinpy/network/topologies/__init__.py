"""Merlin's regular topologies: their port wiring and their routing algorithms."""
