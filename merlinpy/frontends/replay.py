"""Runs a recorded workload on a network file, or on a cluster that options describe."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from merlinpy.api.presets.bare_graph import declare_hosts_option, reject_hosts_option
from merlinpy.api.presets.bare_platform import create_platform_components, is_platform, reject_graph_options
from merlinpy.api.presets.cluster_network import ClusterParams
from merlinpy.api.script import session
from merlinpy.api.script.libraries import Nccl
from merlinpy.api.script.replay_job import ReplayJob
from merlinpy.api.script.system import System
from merlinpy.api.script.timeline_output import record_timeline
from merlinpy.api.script.topo_cluster import topoCluster
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import boolean, copy_param, declare, integer, param
from merlinpy.network.graphs.formats import detect_format, is_htsim_topology
from merlinpy.report.results.configuration import describe_value
from merlinpy.report.run_results import Results
from merlinpy.traffic.collectives.params import declare_fidelity
from merlinpy.traffic.replay.chakra import ChakraWorkload
from merlinpy.traffic.replay.formats import open_workload
from merlinpy.traffic.replay.params import ReplayParams, WorkloadOptions
from merlinpy.traffic.replay.workload import Workload

_JOB_OPTIONS = (*params.get_fields(WorkloadOptions), "message_overhead", "reduce_bw")
_NCCL_ONLY_ALGORITHMS = ("tree", "nvls")  # with Nccl, these names select its own all-reduce


@declare
class ReplayOptions(ClusterParams, WorkloadOptions):
    fidelity: str = declare_fidelity("auto")
    ranks: int | None = param(integer(1), "Ranks in the job. Default: the workload's, or else the network's.", None)
    nccl: bool = param(boolean, "Collectives have NCCL's algorithms and overheads.", False)
    message_overhead: int = copy_param(ReplayParams, "message_overhead")
    reduce_bw: Any = copy_param(ReplayParams, "reduce_bw")
    hosts: Any = declare_hosts_option()


def replay(
    workload: str | os.PathLike[str],
    network: Any = None,
    *,
    calibration: Sequence[str | os.PathLike[str]] | str = (),
    stop_at: str | None = None,
    progress: bool = False,
    timeline: str | os.PathLike[str] | None = None,
    timeline_packets: str | None = None,
    **values: Any,
) -> Results:
    """Replay Chakra traces, by their prefix, or a GOAL or SimAI file. `values` are the options of `merlinpy replay`.

    `network` is a graph, a platform, an experiment or a file of ASTRA-sim or htsim. Else `servers` gives a cluster.
    """
    values = {name: value for name, value in values.items() if value is not None}
    options = params.parse_params(ReplayOptions, values)
    if network is None and options.servers is None:
        raise ConfigError("give a network with --network FILE, or a cluster with --servers N.")
    with (
        session.enter_session(session.Session(False, None, progress)) as current_session,
        record_timeline(timeline, timeline_packets) as current_session.timeline,
    ):
        arguments = {"workload": os.fspath(workload), "network": network, "calibration": calibration, "options": values}
        current_session.input = {name: describe_value(value) for name, value in arguments.items() if value}
        recording = open_workload(workload)
        topology, interface = _create_network(network, options, values)
        node_ids = (
            topology.list_nodes_by_host_id() if isinstance(topology, topoCluster) else range(topology.getNumNodes())
        )
        dimensions = topology.get_dimensions() if isinstance(topology, topoCluster) else ()
        rank_count = _choose_rank_count(recording, len(node_ids), options.ranks, bool(dimensions))
        job = ReplayJob(0, rank_count, workload=workload, fidelity=options.fidelity, network_interface=interface)
        job_values = {name: values[name] for name in _JOB_OPTIONS if name in values}
        if options.nccl or calibration:
            is_nccl_algorithm = options.algorithm in _NCCL_ONLY_ALGORITHMS
            algorithm = job_values.pop("algorithm") if is_nccl_algorithm else "auto"
            job_values["library"] = Nccl(calibration=calibration, algorithm=algorithm)
        job.addParams(job_values)
        if interface is not None and "packet_size" in values:
            job.addParam("packet_size", values["packet_size"])
        if dimensions:
            job.addParam("dimensions", dimensions if rank_count == len(node_ids) else [rank_count])
        system = System(topology=topology)
        system.allocateNodes(job, "indexed", node_ids[:rank_count])
        if rank_count < len(node_ids):
            current_session.graph.notes.append(
                f"The {rank_count:,} rank(s) use the first of {len(node_ids):,} endpoints."
            )
        return system.run(stop_at)


def _create_network(network: Any, options: Any, values: dict[str, Any]) -> tuple[Any, Any]:
    """Return the topology, and the ranks' network interface if the topology does not supply it."""
    network_values = {name: value for name, value in values.items() if name in params.get_fields(ClusterParams)}
    is_file = isinstance(network, str | os.PathLike)
    if is_file and not os.path.isfile(network):
        raise ConfigError(f"there is no file {network}.")
    if network is not None and is_platform(network):
        reject_graph_options(network_values, ("packet_size", "buffer_size"))
        if "buffer_size" in values and options.fidelity != "packet":
            raise ConfigError("a platform has no buffers at the flow level. Add --fidelity packet to --buffer-size.")
        return create_platform_components(network, options, options.packet_size, False)[:2]
    reject_hosts_option(options)
    suffix = os.path.splitext(network)[1].lower() if is_file else ""
    if suffix == ".topo" and options.graph_format is None and is_htsim_topology(network):
        _reject_options(network_values, "htsim's network", network)
        return _create_htsim_network(os.fspath(network))
    if is_file and detect_format(network) == "astra-sim":
        _reject_options(network_values.keys() & {"link_bw", "link_latency"}, "ASTRA-sim's network", network)
    elif suffix in (".yaml", ".yml"):
        from merlinpy.frontends.experiment.experiment import read_network

        _reject_options(network_values, "an experiment's network", network)
        return read_network(os.fspath(network))
    elif suffix in (".py", ".toml"):
        raise ConfigError(
            f"{network} describes a whole run, not a network. Use an experiment, or ReplayJob in a script."
        )
    return topoCluster(graph=network, **network_values), None


def _reject_options(names: Iterable[str], description: str, path: Any) -> None:
    for name in sorted(names):
        raise ConfigError(f"--{name.replace('_', '-')} has no meaning for {description}, which {path} defines.")


def _create_htsim_network(path: str) -> tuple[Any, Any]:
    """Return the fat tree at `path` and its NIC, with htsim_uec's defaults and NICs as fast as their links."""
    from merlinpy.frontends.htsim.flags import parse_flags
    from merlinpy.frontends.htsim.network import HtsimNetwork
    from merlinpy.frontends.htsim.topology import read_topology

    tree = read_topology(path)
    network = HtsimNetwork(parse_flags([]) | {"linkspeed": tree.tiers[0].bandwidth}, tree)
    return network.create_topology(), network.create_nic()


def _choose_rank_count(workload: Workload, node_count: int, requested_count: int | None, fills_network: bool) -> int:
    """With `fills_network`, as in ASTRA-sim, a Chakra workload of several ranks must have a file for each node."""
    rank_count = requested_count or workload.choose_rank_count(node_count)
    if rank_count > node_count:
        raise ConfigError(f"{workload.path} needs {rank_count:,} endpoints, and the network has {node_count:,}.")
    if fills_network and isinstance(workload, ChakraWorkload) and 1 < rank_count < node_count and not requested_count:
        reason = f"the network has {node_count:,} NPUs. To use only the first, give --ranks {rank_count}"
        raise workload.make_missing_error(rank_count, reason)
    return rank_count
