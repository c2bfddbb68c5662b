"""Distributed execution of one simulation on several MPI processes."""
