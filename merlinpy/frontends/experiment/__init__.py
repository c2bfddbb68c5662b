"""Runs experiments that are described in YAML."""
