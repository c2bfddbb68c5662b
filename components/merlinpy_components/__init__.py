"""Plug-ins for merlinpy. Each module defines one plug-in and uses only the public API."""
