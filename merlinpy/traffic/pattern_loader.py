"""Loads the pattern that a parameter of an endpoint names."""

from typing import Any

from merlinpy.traffic.endpoint import Endpoint
from merlinpy.traffic.patterns import Pattern


def load_pattern(endpoint: Endpoint, slot: str, kind: Any, values: dict[str, Any]) -> Pattern:
    return endpoint._context.load_anonymous(
        slot, Pattern, kind, values, num_peers=endpoint.num_peers, seed=endpoint.params.seed, job=endpoint.nic.job()
    )
