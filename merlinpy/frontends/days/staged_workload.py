"""The workload of a Days 2.0 config: sorted flows, and collectives and computations that wait for each other."""

import copy
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import get_fields
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.collectives import CollectiveExpander
from merlinpy.frontends.days.components import TrafficSpec, create_traffic_spec
from merlinpy.frontends.days.converters import make_table_converter
from merlinpy.frontends.days.stages import Stage
from merlinpy.frontends.days.templates import Operation
from merlinpy.frontends.days.topology import DaysTopology, get_rail_fabric
from merlinpy.frontends.days.version2_keys import Compute
from merlinpy.frontends.days.workload import Workload


class StagedCollective(NamedTuple):
    entry: keys.Collective
    entries: list[Stage]
    exits: list[Stage]


def _replace_values[T](table: T, **values: Any) -> T:
    table = copy.copy(table)
    vars(table).update(values)
    return table


class StagedWorkload(Workload):
    """`root` is the start of the run."""

    def __init__(
        self, config: keys.Config, topology: DaysTopology, notes: list[str], operations: list[Operation]
    ) -> None:
        super().__init__(_replace_values(config, collective=[], collective_set=[]), topology, notes)
        self._config, self._fabric = config, get_rail_fabric(config)
        self.root = Stage(())
        self.flow_stages: list[Stage] = []
        self.staged_collectives: list[StagedCollective] = []
        self.compute_stages: list[Stage] = []
        self._exits: dict[str, dict[int, Stage]] = {}  # by name and host
        self._add_named_groups()
        for entry_number, entry in enumerate(config.collective_set, 1):
            self._entry = f"collective_set: entry {entry_number}"
            with prefix_errors(self._entry):
                self._add_collective_set(entry)
        if config.workload and config.workload.template:
            self._entry = "workload: template"
            with prefix_errors(f"{self._entry}: transport"):
                self._add_operations(operations, config.workload.template.transport)

    def _add_named_groups(self) -> None:
        groups: dict[str, tuple[str, keys.Collective | Compute]] = {}
        entries: list[tuple[str, keys.Collective | Compute]] = [
            *((f"collective: entry {number}", entry) for number, entry in enumerate(self._config.collective, 1)),
            *((f"compute: entry {number}", entry) for number, entry in enumerate(self._config.compute, 1)),
        ]
        for location, entry in entries:
            if groups.setdefault(entry.name or location, (location, entry))[0] != location:
                raise ConfigError(f"{location}: the name {entry.name!r} is used twice.")
        for location, entry in groups.values():
            if unknown_names := [name for name in entry.after if name not in groups]:
                suggestion = suggest_name(unknown_names[0], groups)
                raise ConfigError(f"{location}: after: nothing is named {unknown_names[0]!r}. {suggestion}")
        try:
            names = list(TopologicalSorter({name: entry.after for name, (_, entry) in groups.items()}).static_order())
        except CycleError as error:
            raise ConfigError(f"after: these form a cycle: {' before '.join(error.args[1][:20])}.") from None
        for name in names:
            self._entry, entry = groups[name]
            with prefix_errors(self._entry):
                self._exits[name] = self._add_group(entry)

    def _add_group(self, entry: keys.Collective | Compute) -> dict[int, Stage]:
        if not isinstance(entry, Compute):
            entry = self._complete_sources(entry)
        hosts = self._check_hosts(entry.hosts if isinstance(entry, Compute) else entry.sources or [])
        prerequisites = [self._exits[name] for name in entry.after]
        for name, exits in zip(entry.after, prerequisites, strict=True):
            if exits.keys().isdisjoint(hosts):
                raise ConfigError(f"after: {name!r} runs on none of its hosts.")
        delay = entry.duration_ns if isinstance(entry, Compute) else entry.traffic.initial_delay
        stages = [
            Stage([self.root, *(exits[host] for exits in prerequisites if host in exits)], delay) for host in hosts
        ]
        if isinstance(entry, Compute):
            self.compute_stages += stages
        else:
            stages = self._expand_stages(entry, stages, create_traffic_spec(entry, self._config, self._notes))
        return dict(zip(hosts, stages, strict=True))

    def _check_hosts(self, hosts: list[int]) -> list[int]:
        if not hosts or len(set(hosts)) < len(hosts):
            raise ConfigError("it needs at least one host, and none twice.")
        for host in hosts:
            self._check_host(host)
        return hosts

    def _complete_sources(self, entry: keys.Collective) -> keys.Collective:
        sources = entry.sources or sorted(self._topology.hosts)
        if len(sources) != entry.flow_count:
            raise ConfigError(f"flow_count is {entry.flow_count}, and {len(sources)} hosts take part.")
        if entry.sinks and entry.sinks != sources[1:] + sources[:1]:
            raise ConfigError("each of sinks must be the next of sources, and the last the first.")
        if entry.traffic.size is None:
            raise ConfigError("traffic: a collective needs a size.")
        return _replace_values(entry, sources=sources)

    def _add_collective_set(self, entry: keys.CollectiveSet) -> None:
        if (
            len(entry.sources or ()) != entry.collective_count
            or len(entry.sinks or entry.sources or ()) != entry.collective_count
        ):
            raise ConfigError(
                f"sources, and sinks if given, need a list for each of {entry.collective_count} collectives."
            )
        shared_values = {name: getattr(entry, name) for name in get_fields(keys.CollectiveEntry)}
        for index, sources in enumerate(entry.sources or ()):
            self._add_group(keys.Collective(sources=sources, sinks=entry.sinks and entry.sinks[index], **shared_values))

    def _expand_stages(self, entry: keys.Collective, entries: list[Stage], traffic: TrafficSpec) -> list[Stage]:
        traffic = traffic._replace(start=0)

        def create_flow(source: int, sink: int, byte_count: int, priority: int) -> int:
            flow = self._add_flow(entry, traffic, self._allocate_ids(1)[0], (source, sink))
            flow.size, flow.priority = byte_count, priority
            return flow.id

        expander = CollectiveExpander(entry, entries, self._fabric, create_flow)
        self.flow_stages += expander.flow_stages
        self.staged_collectives.append(StagedCollective(entry, entries, expander.exits))
        return expander.exits

    def _add_operations(self, operations: list[Operation], transport: dict[str, Any]) -> None:
        traffic_values = transport.get("traffic")
        values = {**transport, "collective_type": "AllToAll", "flow_count": 1}
        values["traffic"] = {**traffic_values, "size": 1} if isinstance(traffic_values, dict) else traffic_values
        template_entry = make_table_converter(keys.Collective)(values)
        traffic = create_traffic_spec(template_entry, self._config, self._notes)
        last_stages = [Stage([self.root], traffic.start) for _ in self._topology.hosts]
        for operation in operations:
            if isinstance(operation, int):
                last_stages = [Stage([stage], operation) for stage in last_stages]
                self.compute_stages += last_stages
                continue
            for group, members in enumerate(dict.fromkeys(map(operation.shape.get_members, range(len(last_stages))))):
                entry = _replace_values(
                    template_entry,
                    collective_type=operation.kind,
                    sources=list(members),
                    traffic=_replace_values(template_entry.traffic, size=operation.size),
                    alltoall=operation.draw and _replace_values(operation.draw, group=group),
                )
                exits = self._expand_stages(entry, [last_stages[gpu] for gpu in members], traffic)
                last_stages[members.start : members.stop : members.step] = exits
