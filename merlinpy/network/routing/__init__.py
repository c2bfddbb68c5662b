"""Graphs of routers, path tables and the routing of topoAny."""
