"""Routers: ports, crossbar, arbiters, and the base class of routing."""
