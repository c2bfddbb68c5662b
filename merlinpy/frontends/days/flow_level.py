"""Runs a workload of Days 2.0 at the flow level, as rank programs on a GPU cluster."""

from fractions import Fraction
from functools import cache

from merlinpy import api
from merlinpy.api.script.system import System
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.units import MAX_TIME
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.experts import draw_byte_matrix
from merlinpy.frontends.days.templates import CollectiveOperation, Operation
from merlinpy.frontends.days.version2_keys import SpectrumX
from merlinpy.traffic.collectives.call import CollectiveCall
from merlinpy.traffic.programs.program import Program


def _get_size(operation: CollectiveOperation) -> int:
    """An all-to-all with random experts has the size of its busiest rank."""
    if operation.draw is None:
        return operation.size
    matrix = draw_byte_matrix(operation.draw, operation.shape.size)
    return max(map(sum, (*matrix, *zip(*matrix, strict=True))))


def create_template_job(fabric: SpectrumX, operations: list[Operation]) -> api.ProgramJob:
    total_bytes = sum(operation.size for operation in operations if not isinstance(operation, int))
    if 8 * 10**12 * total_bytes > MAX_TIME * min(fabric.nic_rate_bps, fabric.uplink_rate_bps):
        raise ConfigError(f"workload: a GPU's {total_bytes:,} bytes would take longer than the limit of 1,000,000 s.")

    @cache
    def parse_call(kind: str, size: int, members: range) -> CollectiveCall:
        operation, algorithm = keys.COLLECTIVE_TYPES[kind]
        return CollectiveCall.parse(
            fabric.gpus, operation, size, "auto" if kind == "AllToAll" else algorithm, members, {}
        )

    program, shapes = Program(), {}
    for index, operation in enumerate(operations):
        if isinstance(operation, int):
            program.add_compute(operation)
        else:
            call = parse_call(operation.kind, _get_size(operation), operation.shape.get_members(0))
            shapes[call.members] = operation.shape
            program.add_collective(call)
        if index:
            program.add_dependency(index, index - 1)
    programs = [
        program.rebind(groups={members: shape.get_members(gpu) for members, shape in shapes.items()})
        for gpu in range(fabric.gpus)
    ]
    return api.ProgramJob(0, fabric.gpus, programs=programs, fidelity="flow", library=api.Nccl(overheads=False))


def create_cluster_system(fabric: SpectrumX, job: api.ProgramJob) -> System:
    server_count = fabric.gpus // fabric.gpus_per_server
    leaf_bps = min(fabric.nics_per_asw, server_count) * fabric.nic_rate_bps
    topology = api.topoCluster(
        servers=server_count,
        gpus_per_server=fabric.gpus_per_server,
        gpus_per_leaf=fabric.nics_per_asw,
        switch_radix=4096,  # two tiers
        oversubscription=f"{max(Fraction(leaf_bps, fabric.psws * fabric.uplink_rate_bps), 1):.9f}",
        nic_bw=f"{fabric.nic_rate_bps}b/s",
        scale_up_bw=f"{max(fabric.nvlink_rate_bps, fabric.nic_rate_bps * 101 // 100 + 1)}b/s",
        scale_up_latency=f"{fabric.nvlink_delay_ns}ps",
        link_latency=f"{fabric.link_delay_ns}ps",
    )
    system = System(topology=topology)
    system.allocateNodes(job, "linear")
    return system
