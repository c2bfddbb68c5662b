"""Recognises the format of a workload."""

import os
import re

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.input import read_head
from merlinpy.traffic.replay.chakra import ChakraWorkload
from merlinpy.traffic.replay.goal import GoalWorkload
from merlinpy.traffic.replay.simai import POLICY, SimAiWorkload
from merlinpy.traffic.replay.workload import Workload

_HEAD_BYTES = 1 << 16


def open_workload(path: str | os.PathLike[str]) -> Workload:
    """Read the header of a GOAL or SimAI file, or find the Chakra files that `path` is the prefix of, or one of."""
    path = os.fspath(path)
    if not os.path.isfile(path) or re.search(r"\.et(\.gz)?$", path):
        return ChakraWorkload(path)
    head = read_head(path, _HEAD_BYTES).decode("utf-8-sig", "replace")
    if POLICY.match(head.lstrip()):
        return SimAiWorkload(path)
    if "num_ranks" in head or ".goal" in os.path.basename(path).lower():
        return GoalWorkload(path)
    raise ConfigError(
        f"cannot tell what {path} is. A GOAL file starts with num_ranks, a SimAI file starts with a policy such as "
        "HYBRID_TRANSFORMER, and Chakra files are named PREFIX.RANK.et."
    )
