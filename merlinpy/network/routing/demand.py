"""Sparse endpoint-to-endpoint demand matrices."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from merlinpy.engine.extras import require_extra


class DemandRow:
    """One sender's demand: `fractions[i]` is split evenly over the members of `groups[i]`, excluding the sender."""

    __slots__ = ("fractions", "groups", "total")

    def __init__(self, groups: Sequence[int], fractions: Sequence[float]) -> None:
        self.groups = groups
        self.fractions = fractions
        total_fraction = math.fsum(fractions)
        self.total = 1.0 if math.isclose(total_fraction, 1, rel_tol=1e-12) else total_fraction


EMPTY_ROW = DemandRow((), ())


class Demand:
    """Demands as fractions of the sender's link bandwidth at an offered load of 1.

    Destinations are grouped and senders may share a row, so that a dense matrix needs little memory. No row refers
    to a group whose only member is its sender.
    """

    __slots__ = ("groups", "notes", "rows")

    def __init__(self, groups: Sequence[Sequence[int]], rows: list[DemandRow], notes: list[str] | None = None) -> None:
        self.groups = groups
        self.rows = rows  # indexed by sender
        self.notes = [] if notes is None else notes

    @classmethod
    def from_targets(cls, targets: Iterable[int]) -> Demand:
        """Endpoint i sends its entire load to `targets[i]`, or nothing if that is i itself."""
        rows = [EMPTY_ROW if target == i else DemandRow((target,), (1.0,)) for i, target in enumerate(targets)]
        return cls(make_singleton_groups(len(rows)), rows)

    def get_send_rates(self) -> list[float]:
        return [row.total for row in self.rows]

    def compute_receive_rates(self) -> list[float]:
        endpoint_count = len(self.rows)
        matrix = self._aggregate_matrix([0] * endpoint_count, 1, range(endpoint_count), endpoint_count)
        return list(map(float, matrix[0]))

    def between_endpoints(self) -> Any:
        """Return the demand as a numpy array indexed by [sender, destination]."""
        endpoint_count = len(self.rows)
        return self.between_routers(range(endpoint_count), endpoint_count)

    def between_routers(self, router_by_endpoint: Iterable[int], routers: int) -> Any:
        """Return a numpy array indexed by [source router, destination router]. The diagonal is router-local."""
        router_ids = list(router_by_endpoint)
        return self._aggregate_matrix(router_ids, routers, router_ids, routers)

    def _aggregate_matrix(
        self, row_indices: Sequence[int], row_count: int, column_indices: Sequence[int], column_count: int
    ) -> Any:
        import numpy as np

        with require_extra("analysis", "a prediction from demands"):
            from scipy import sparse

        group_sizes = np.array([len(group) for group in self.groups], dtype=np.int64)
        members = np.concatenate([np.asarray(group, dtype=np.int64) for group in self.groups])
        group_indices = np.repeat(np.arange(len(group_sizes)), group_sizes)
        unit_weights = np.ones(len(members))
        membership = sparse.csr_array(
            (unit_weights, (members, group_indices)), shape=(len(self.rows), len(group_sizes))
        )
        member_demand = sparse.lil_array((row_count, len(group_sizes)))  # [row, group]: demand per group member
        self_demand = np.zeros(len(self.rows))  # the part of `member_demand` from each sender to itself
        senders: list[list[int]] = [[] for _ in range(row_count)]
        for sender, row in enumerate(self.rows):
            if row.total:
                senders[row_indices[sender]].append(sender)
        for row_index, row_senders in enumerate(senders):
            group_demands = np.zeros(len(group_sizes))
            for sender in row_senders:
                groups = np.asarray(self.rows[sender].groups)
                sender_groups = membership.indices[membership.indptr[sender] : membership.indptr[sender + 1]]
                is_member = np.isin(groups, sender_groups)
                fractions = np.asarray(self.rows[sender].fractions) / (group_sizes[groups] - is_member)
                np.add.at(group_demands, groups, fractions)
                self_demand[sender] = fractions[is_member].sum()
            nonzero_groups = np.flatnonzero(group_demands)
            member_demand.rows[row_index] = nonzero_groups.tolist()
            member_demand.data[row_index] = group_demands[nonzero_groups].tolist()
        columns = np.asarray(column_indices)
        group_columns = sparse.csr_array(
            (unit_weights, (group_indices, columns[members])), shape=(len(group_sizes), column_count)
        )
        matrix = (member_demand.tocsr() @ group_columns).toarray()
        np.subtract.at(matrix, (np.asarray(row_indices), columns), self_demand)
        matrix[matrix < 1e-13 * self_demand.max()] = 0  # rounding error from subtracting `self_demand`
        return matrix


def make_singleton_groups(endpoint_count: int) -> list[Sequence[int]]:
    """Return one single-member group per endpoint."""
    return [(endpoint,) for endpoint in range(endpoint_count)]
