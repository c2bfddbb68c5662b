"""Script classes of the traffic patterns."""

from typing import Any

from merlinpy.api.sst.template_base import TemplateBase
from merlinpy.engine import registry
from merlinpy.traffic import patterns


class TargetGenerator(TemplateBase, patterns.Pattern):
    """Base class of traffic patterns, for `job.pattern`."""

    def getTypeName(self) -> str:
        return registry.get_registered_name(self)

    def addAsAnonymous(self, node: Any, key: str, prefix: str = "") -> None:
        node.addParam(key, self)
