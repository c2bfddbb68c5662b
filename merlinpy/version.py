"""The package version, which results and sweep stores record."""

__version__ = "0.3.0.dev0"
