"""Checks that run a plug-in on small networks."""
