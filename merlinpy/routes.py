"""Computes, saves, loads and reports on the routing tables of a topoAny: the Python API of `merlinpy routes`."""

from merlinpy.network.routing.report import RouteReport
from merlinpy.tools.routes import load, next_hops, paths, report, save

__all__ = ["RouteReport", "load", "next_hops", "paths", "report", "save"]
