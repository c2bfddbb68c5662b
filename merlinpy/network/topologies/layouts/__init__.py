"""The router numbering and port wiring of each regular topology."""
