"""Supports Ember components that a script wires manually, as SST's `emberLoad.py` does.

Such a script creates a `firefly.nic`, and an `ember.EmberEngine` with four subcomponents for each core. Before the run
they are merged into the graph that an `EmberMPIJob` builds, which has one component per NIC.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from merlinpy.api.script.platforms import PlatformState
from merlinpy.api.script.session import Session
from merlinpy.api.sst.ember_job import EmberMPIJob, connect_loopback
from merlinpy.api.sst.parameter_translation import Placeholder
from merlinpy.engine import params, registry
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.graph import ComponentGraph, Node
from merlinpy.traffic.ember.statistics import EMBER_STATISTICS

_NIC, _ENGINE, _LOOPBACK = "firefly.nic", "ember.EmberEngine", "firefly.loopBack"
_CORE_LATENCY = 1000  # required latency of a core-to-NIC link, in ps
_IDLE_JOB = -1
_CORE_STATISTICS = ("posted_receive_list", "received_msg_list")

# Keys that are redundant with the wiring, or that apply only to SHMEM and the memory models, which are rejected.
_IGNORED_KEYS = re.compile(
    r"module|topology|link_bw|(in|out)put_buf_size|buffer_size|nid|num_vNics|numCores|nicsPerNode|nicComponent"
    r"|(simpleMemoryModel|detailedCompute)\..*|shmem.*|FAM_.*"
)
# Parameters that affect SST's results but are not modelled, each with its neutral value.
_UNMODELLED = {
    r"useTrivialMemoryModel|useSimpleSSD|motif\d+\.(printStats|spyplotmode)": "0",
    r"motif\d+\.primary": "1",
    r"rankmapper": "ember.LinearMap",
    r"nodePerf": "firefly.SimpleNodePerf",
    r"latPerSend_ns": "2",
    r"functionSM\.\w+\.(module|smallCollective\w+)": None,
}


class _Host(NamedTuple):
    """A NIC with the engines of its cores."""

    nic: Node
    engines: list[Node]

    @property
    def os(self) -> Node:
        return _get_subcomponent(self.engines[0], "OS")

    @property
    def logical_id(self) -> int:
        """The NIC's index within its job."""
        map_id = params.integer()(self.os.params.get("netMapId", -1))
        return map_id if map_id >= 0 else params.integer(0)(self.nic.params.get("nid"))


def _merge_components(graph: ComponentGraph, session: Session) -> None:
    hosts_by_job_id: dict[int, list[_Host]] = {}
    for host in _extract_hosts(graph):
        hosts_by_job_id.setdefault(params.integer()(host.engines[0].params.get("jobId", _IDLE_JOB)), []).append(host)
    platform_state = session.get_service(PlatformState)
    previous_platform, platform_state.current = (
        platform_state.current,
        None,
    )  # platform defaults apply only to script objects
    try:
        for job_id, hosts in hosts_by_job_id.items():
            with prefix_errors(f"Ember job {job_id}, from {hosts[0].nic.name}"):
                _merge_job(job_id, hosts)
    finally:
        platform_state.current = previous_platform


def _extract_hosts(graph: ComponentGraph) -> list[_Host]:
    """Remove the engines and loopbacks from the graph, with the NICs' links to them."""
    hosts_by_nic: dict[Node, _Host] = {}
    for node in list(graph.components.values()):
        if node.kind in (_ENGINE, _LOOPBACK):
            del graph.components[node.name]
        if node.kind == _ENGINE:
            for subtree_node in node.list_subtree():
                subtree_node.inline_shared_params()
            link_end = _get_subcomponent(node, "OS", "virtNic").links.get("nic")
            if link_end is None or link_end.peer is None or link_end.peer.node.kind != _NIC:
                raise ConfigError(f"{node.name}: the port 'nic' of its virtNic needs a link to a {_NIC}.")
            if {link_end.latency, link_end.peer.latency} != {_CORE_LATENCY}:
                raise ConfigError(f"the link {link_end.link!r} must take 1ns. Set the NIC's nic2host_lat instead.")
            nic = link_end.peer.node
            nic.inline_shared_params()
            del nic.get_mutable_links()[link_end.peer.port]
            hosts_by_nic.setdefault(nic, _Host(nic, [])).engines.append(node)
    return list(hosts_by_nic.values())


def _get_subcomponent(node: Node, *slots: str) -> Node:
    for slot in slots:
        if slot not in node.slots:
            raise ConfigError(f"{node.name} needs a subcomponent in its slot {slot!r}.")
        node = next(iter(node.slots[slot].values()))
    return node


def _merge_job(job_id: int, hosts: list[_Host]) -> None:
    first_host = hosts[0]
    motifs = _list_motifs(first_host.engines[0].params)
    nics_per_node = 1
    if set(motifs) != {"ember.Null"}:
        hosts = sorted(hosts, key=lambda host: host.logical_id)
        if [host.logical_id for host in hosts] != list(range(len(hosts))):
            raise ConfigError(f"its {len(hosts)} NICs need the numbers 0 to {len(hosts) - 1} as their netMapId.")
        loopback_link = _get_subcomponent(first_host.os, "proto", "process").links.get("loop")
        if loopback_link and loopback_link.peer:
            loopback_link.peer.node.inline_shared_params()
            nics_per_node = params.integer(1)(loopback_link.peer.node.params.get("nicsPerNode", 1))
        if len(hosts) % nics_per_node:
            raise ConfigError(f"its {len(hosts)} NICs do not make whole nodes of {nics_per_node}.")
    job = EmberMPIJob(job_id, len(hosts) // nics_per_node, len(first_host.engines) * nics_per_node, nics_per_node)
    for motif in motifs:
        job.addMotif(motif)
    settings = _get_settings(first_host)
    if any(_get_settings(host) != settings or len(host.engines) != len(first_host.engines) for host in hosts[1:]):
        raise ConfigError("all of its NICs must have the same parameters and number of cores.")
    for subtree_node in (first_host.nic, *first_host.engines[0].list_subtree()):
        _reject_unmodelled(subtree_node.params)
    templates = (job.nic, job.os.functionsm, job.os.ctrl)
    for template, template_params in zip(templates, settings, strict=True):
        template.addParams({key: value for key, value in template_params.items() if not _find_unmodelled_pattern(key)})
    log_prefixes = [engine.params.get("motifLog") for host in hosts for engine in host.engines]
    if any(log_prefixes):
        job.enableMotifLog(next(filter(None, log_prefixes)))
        job._logged_ranks = frozenset(rank for rank, log_prefix in enumerate(log_prefixes) if log_prefix)
    job_spec = job._create_spec()
    for logical_id, host in enumerate(hosts):
        host.nic.params = {"id": logical_id, "num_peers": len(hosts), "spec": job_spec}
        job_parameters = {"job_id": job_id, "job_size": len(hosts), "logical_nid": logical_id, "use_nid_remap": True}
        _get_subcomponent(host.nic, "rtrLink").params.update(job_parameters)
        _move_statistics(host)
        if logical_id % nics_per_node:
            connect_loopback(host.nic, hosts[logical_id - 1].nic)


def _list_motifs(values: Mapping[str, Any]) -> list[str]:
    """Return the engine's motifs in the text format of `addMotif`."""
    motifs = []
    for index in range(params.integer(1)(values.get("motif_count", 1))):
        motif_params = _select_by_prefix(values, f"motif{index}.")
        arguments = (f"{key}={value}" for key, value in _select_by_prefix(motif_params, "arg.").items())
        motifs.append(" ".join([str(motif_params.get("name", "")).removesuffix("Motif"), *arguments]))
    return motifs


def _select_by_prefix(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def _get_settings(host: _Host) -> list[dict[str, Any]]:
    """Return the parameters of the NIC, of MPI calls and of the protocol."""
    protocol_params = _get_subcomponent(host.os, "proto").params | _get_subcomponent(host.os, "proto", "process").params
    parameter_groups = (host.nic.params, _select_by_prefix(host.os.params, "functionSM."), protocol_params)
    return [
        {key: value for key, value in group.items() if not _IGNORED_KEYS.fullmatch(key)} for group in parameter_groups
    ]


def _find_unmodelled_pattern(key: str) -> str:
    return next((pattern for pattern in _UNMODELLED if re.fullmatch(pattern, key)), "")


def _reject_unmodelled(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if (pattern := _find_unmodelled_pattern(key)) and str(value) != _UNMODELLED[pattern]:
            raise ConfigError(f"merlinpy does not model {key} = {value!r}. Remove the parameter.")


def _move_statistics(host: _Host) -> None:
    """Move the statistics settings of SST's per-core components to the NIC's component."""
    process_node = _get_subcomponent(host.os, "proto", "process")
    if process_node.all_statistics is not None and host.nic.all_statistics is None:
        host.nic.enable_statistics(dict.fromkeys(_CORE_STATISTICS, process_node.all_statistics))
    for subtree_node in host.engines[0].list_subtree():
        host.nic.enable_statistics(subtree_node.statistics)


# Register placeholder classes, whose components `_merge_components` removes from the graph.
for _type_name in (_ENGINE, _LOOPBACK, "firefly.hades", "firefly.VirtNic", "firefly.CtrlMsgProto", "firefly.ctrlMsg"):
    _statistics = {name: EMBER_STATISTICS[name] for name in _CORE_STATISTICS} if _type_name == "firefly.ctrlMsg" else {}
    _members = {"STATISTICS": _statistics, "merge_components": _merge_components}
    registry.register_class(_type_name, type(_type_name, (Placeholder,), _members))
