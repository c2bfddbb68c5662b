"""The resources that `FlowEngine.start_flow` takes."""

from merlinpy.engine.flow.resource import Link, Load, Resource, Route

__all__ = ["Link", "Load", "Resource", "Route"]
