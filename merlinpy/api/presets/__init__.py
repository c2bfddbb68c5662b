"""Default hardware, routing and traffic for a bare graph or platform."""
