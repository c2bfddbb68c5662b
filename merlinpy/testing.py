"""Conformance checks for plug-ins. Each runs the plug-in on small networks and raises CheckFailed on a violation."""

from merlinpy.tools.testing.check_run import CheckFailed
from merlinpy.tools.testing.checks import (
    check,
    check_arbiter,
    check_congestion_control,
    check_controller,
    check_drop_policy,
    check_interface,
    check_job,
    check_nic_plugin,
    check_pattern,
    check_routing,
    check_scheduler,
    check_selector,
    check_transport,
)

__all__ = [
    "CheckFailed",
    "check",
    "check_arbiter",
    "check_congestion_control",
    "check_controller",
    "check_drop_policy",
    "check_interface",
    "check_job",
    "check_nic_plugin",
    "check_pattern",
    "check_routing",
    "check_scheduler",
    "check_selector",
    "check_transport",
]
