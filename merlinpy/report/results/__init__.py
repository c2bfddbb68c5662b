"""The results of a run, as objects, JSON and text."""
