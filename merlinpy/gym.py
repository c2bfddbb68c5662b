"""A Gymnasium environment over any system. It needs the extra "gym"."""

from merlinpy.tools.routing_env import RoutingEnv

__all__ = ["RoutingEnv"]
