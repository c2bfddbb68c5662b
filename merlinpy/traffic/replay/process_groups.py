"""The ranks that take part in a Chakra collective."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_json
from merlinpy.engine.params import integer, several
from merlinpy.traffic.replay.astra_system import AstraSystem


def parse_groups(ranks_by_name: Any) -> dict[str, tuple[int, ...]]:
    """Return the sorted ranks of each group. An empty group stands for all ranks."""
    if not isinstance(ranks_by_name, dict):
        raise ConfigError('expected an object from group names to ranks, such as {"1": [0, 1]}.')
    groups = {}
    for name, ranks in ranks_by_name.items():
        with prefix_errors(f"group {name!r}"):
            groups[name] = tuple(sorted(several(integer(0))(ranks)))
            if len(set(groups[name])) < len(groups[name]):
                raise ConfigError("it lists a rank twice.")
    return groups


def read_group_file(path: str) -> dict[str, tuple[int, ...]]:
    if path == "empty":  # ASTRA-sim's value for no file
        return {}
    document = read_json(path)
    with prefix_errors(path):
        return parse_groups(document)


class ProcessGroups:
    """Returns one object for all equal groups, and registers those that span whole dimensions with `system`."""

    def __init__(
        self, rank_count: int, system: AstraSystem, make_missing_error: Callable[[int, str], ConfigError]
    ) -> None:
        self._all_ranks = range(rank_count)
        self._system = system
        self._make_missing_error = make_missing_error
        self._groups: dict[Hashable, Sequence[int]] = {tuple(self._all_ranks): self._all_ranks}
        self._cached_rank = -1
        self._cached_members: dict[Hashable, Sequence[int]] = {}

    def get_members(
        self, rank: int, name: str, named_groups: Mapping[str, tuple[int, ...]], involved_dimensions: tuple[bool, ...]
    ) -> Sequence[int]:
        if rank != self._cached_rank:
            self._cached_rank, self._cached_members = rank, {}
        key = (name, involved_dimensions)
        if key not in self._cached_members:
            members = self._get_named_group(rank, name, named_groups)
            is_whole = members is self._all_ranks
            self._cached_members[key] = self._get_subgrid(rank, involved_dimensions) if is_whole else members
        return self._cached_members[key]

    def _get_named_group(self, rank: int, name: str, named_groups: Mapping[str, tuple[int, ...]]) -> Sequence[int]:
        if name not in named_groups and name not in ("", "0"):
            raise ConfigError(f"the process group {name!r} is not defined. Give the file of groups with --comm-groups.")
        ranks = named_groups.get(name)
        if not ranks:
            return self._all_ranks
        if ranks[-1] >= len(self._all_ranks):
            missing_rank = next(member for member in ranks if member >= len(self._all_ranks))
            raise self._make_missing_error(missing_rank, f"the process group {name!r} has that rank")
        if rank not in ranks:
            raise ConfigError(f"rank {rank} is not in the process group {name!r}.")
        return self._groups.setdefault(ranks, ranks)

    def _get_subgrid(self, rank: int, involved_dimensions: tuple[bool, ...]) -> Sequence[int]:
        """Return the ranks that differ from `rank` only in the involved dimensions. Unlisted ones are involved."""
        if len(set(involved_dimensions)) > 1 and not self._system.dimensions:
            raise ConfigError(
                f"involved_dim is {list(involved_dimensions)}, and the network has no dimensions. "
                "Give them with --logical-dims, or use ASTRA-sim's network file."
            )
        shape = self._system.dimensions or (len(self._all_ranks),)
        axes = [axis for axis in range(len(shape)) if axis >= len(involved_dimensions) or involved_dimensions[axis]]
        if len(axes) == len(shape):
            return self._all_ranks
        ranks = [rank]
        for axis in axes:
            stride = math.prod(shape[:axis])
            first_offset = -(rank // stride % shape[axis])
            ranks = [member + (first_offset + index) * stride for index in range(shape[axis]) for member in ranks]
        members = self._groups.setdefault(tuple(ranks), tuple(ranks))
        self._system.axes_by_group[members] = axes
        return members
