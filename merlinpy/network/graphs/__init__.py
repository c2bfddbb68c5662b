"""Imports, generates, describes and draws graphs."""
