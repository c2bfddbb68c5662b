"""TrafficGenJob, the script class of Merlin's traffic generator."""

from typing import Any, ClassVar

from merlinpy.api.script.jobs import Job
from merlinpy.traffic.merlin import generator
from merlinpy.traffic.merlin.params import DISTRIBUTION_PARAMS


class TrafficGenJob(Job, generator.TrafficGen, name="merlin.trafficgen"):
    """Sends a fixed number of packets with random destinations, sizes and delays."""

    _NAME_PREFIX: ClassVar[str] = "TrafficGen"

    def addParam(self, key: str, value: Any) -> None:
        distribution_name, _, setting_name = key.partition(".")
        if setting_name and distribution_name in DISTRIBUTION_PARAMS:
            key, value = distribution_name, {**(getattr(self, distribution_name) or {}), setting_name: value}
        super().addParam(key, value)
