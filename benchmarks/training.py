"""The accuracy and speed of training jobs.

python benchmarks/training.py fidelity [GPUS ...] [FABRIC ...]   the flow level against the packet level
python benchmarks/training.py speed [SERVERS ...] [KEY=VALUE ...]   CPU time and memory of topologies/llm-70b-256.yaml
python benchmarks/training.py goal OUT.goal   that job as messages, for LogGOPSim
python benchmarks/training.py chakra DIRECTORY   that job as Chakra traces, with ASTRA-sim's other input files
"""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from google.protobuf import proto

from merlinpy import Nccl, System, TrainingJob, topoCluster
from merlinpy.api.script.session import isolate_session
from merlinpy.traffic.programs.operation_table import COLLECTIVE, COMPUTE, SEND
from merlinpy.traffic.replay.chakra_file import get_message_classes

EXPERIMENT = str(Path(__file__).parents[1] / "topologies" / "llm-70b-256.yaml")
# A model that is small enough for 4 KiB packets. Communication takes about half of its iteration or more.
SMALL_MODEL = {"hidden_size": 512, "sequence_length": 1024, "micro_batches": 2, "flops": "20Tflop/s"}
JOBS = {
    32: {"layers": 2, "tensor_parallel": 2, "pipeline_parallel": 2, "expert_parallel": 8, "expert_interval": 1},
    64: {"layers": 2, "tensor_parallel": 8, "pipeline_parallel": 1, "expert_parallel": 8, "sharding": "full"},
    128: {"layers": 2, "tensor_parallel": 4, "pipeline_parallel": 2, "expert_parallel": 8, "expert_interval": 2},
}
LAYOUTS = [("rail", 1), ("rail", 4), ("tor", 1), ("tor", 2), ("tor", 4)]
TIE = 0.001  # two times within this fraction have no order
STAGE_MESSAGE_BYTES = 4096 * 8192 * 2 // 8  # a tensor share of the experiment's activations
# The experiment's links, in GiB/s, and one chunk for each collective.
ASTRA_NETWORK = "topology: [Switch, Switch]\nnpus_count: [8, 32]\nbandwidth: [419.1, 46.57]\nlatency: [250, 500]\n"
ASTRA_SYSTEM = {
    "scheduling-policy": "FIFO",
    "preferred-dataset-splits": 1,
    "active-chunks-per-dimension": 1,
    "collective-optimization": "localBWAware",
    "endpoint-delay": 10,
    "local-mem-bw": 1_000_000,
}


def time_iteration(gpu_count, fabric, layout, oversubscription, fidelity):
    topology = topoCluster(
        servers=gpu_count // 8,
        layout=layout,
        oversubscription=oversubscription,
        gpus_per_leaf=8 if layout == "tor" else 4 if gpu_count > 32 else 2,
        fabric=fabric,
    )
    system = System(topology=topology)
    system.allocateNodes(TrainingJob(0, gpu_count, fidelity=fidelity, **SMALL_MODEL, **JOBS[gpu_count]), "linear")
    with isolate_session():
        return system.run().iterations[0].time_s


def compare_fidelities(*arguments):
    """`arguments` are GPU counts and fabrics. A cell has the packet level's time in ms, and the flow level's error."""
    gpu_counts = [int(argument) for argument in arguments if argument.isdecimal()] or JOBS
    fabrics = [argument for argument in arguments if not argument.isdecimal()] or ("credits", "uet", "dcqcn")
    print("| Fabric | GPUs |", *(f"{layout} {ratio}:1 |" for layout, ratio in LAYOUTS), "Same order |")
    for fabric, gpu_count in itertools.product(fabrics, gpu_counts):
        times = [
            [time_iteration(gpu_count, fabric, *layout, fidelity) for fidelity in ("packet", "flow")]
            for layout in LAYOUTS
        ]
        cells = [f"{1e3 * packet_time:.3f}, {flow_time / packet_time - 1:+.1%} |" for packet_time, flow_time in times]
        is_same_order = all(a[1] < b[1] for a, b in itertools.permutations(times, 2) if a[0] < (1 - TIE) * b[0])
        print(f"| `{fabric}` | {gpu_count} |", *cells, f"{'Yes' if is_same_order else 'No'} |", flush=True)


def measure_speed(*arguments):
    """`arguments` are server counts, and KEY=VALUE overrides for all runs."""
    overrides = [option for argument in arguments if "=" in argument for option in ("--set", argument)]
    for servers in [argument for argument in arguments if "=" not in argument] or ("32", "128"):
        command = [sys.executable, "-m", "merlinpy", "run", EXPERIMENT, "--set", f"topology.servers={servers}"]
        process = subprocess.Popen([*command, *overrides], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        lines = [line.strip() for line in process.stderr if line.startswith(("Flow", "Iteration", "merlinpy"))]
        usage = os.wait4(process.pid, 0)[2]
        print(f"{usage.ru_utime + usage.ru_stime:.2f} CPU s, {usage.ru_maxrss // 1024:,} MiB:", *lines, flush=True)


def create_job_programs():
    """Return the programs of the experiment's job, its library and its routes."""
    import yaml

    experiment = yaml.safe_load(Path(EXPERIMENT).read_text())
    topology_attributes, (job_attributes,) = experiment["topology"], experiment["jobs"]
    del topology_attributes["type"], job_attributes["type"], job_attributes["library"]["type"]
    topology = topoCluster(**topology_attributes)
    library, routes = Nccl(**job_attributes.pop("library")), topology.create_routes(range(topology.getNumNodes()))
    system, job = System(topology=topology), TrainingJob(0, topology.getNumNodes(), library=library, **job_attributes)
    system.allocateNodes(job, "linear")
    system.run()
    return job.instances[0].get_programs(), library, routes


def list_prerequisites(table):
    dependencies, prerequisites = table.get_dependency_index(), [[] for _ in table.types]
    for index in range(len(prerequisites)):
        for position in range(dependencies.offsets[2 * index], dependencies.offsets[2 * index + 2]):
            prerequisites[dependencies.dependents[position]].append(index)
    return prerequisites


def write_chakra(directory):
    """Write the traces `t.RANK.et`, and the other input files of ASTRA-sim's analytical back end."""
    programs, directory, group_names = create_job_programs()[0], Path(directory), {}
    directory.mkdir(exist_ok=True)
    for rank, (program, calls) in enumerate(zip(programs.programs, programs.calls, strict=True)):
        with open(directory / f"t.{rank}.et", "wb") as file:
            metadata = get_message_classes()["Metadata"](version=b"0.0.4")
            for record in (metadata, *generate_chakra_nodes(rank, program, calls, group_names)):
                proto.serialize_length_prefixed(record, file)
    implementations = {
        f"{name}-implementation": ["ring"] * 2 for name in ("all-reduce", "all-gather", "reduce-scatter")
    }
    files = {
        "groups.json": {name: list(members) for members, name in group_names.items()},
        "memory.json": {"memory-type": "NO_MEMORY_EXPANSION"},
        "system.json": {**implementations, "all-to-all-implementation": ["direct"] * 2, **ASTRA_SYSTEM},
    }
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content))
    (directory / "network.yml").write_text(ASTRA_NETWORK)


def generate_chakra_nodes(rank, program, calls, group_names):
    table, node_class = program.table, get_message_classes()["Node"]
    for index, prerequisites in enumerate(list_prerequisites(table)):
        kind, value, operand = table.types[index].kind, table.values[index], table.operands[index]
        node = node_class(id=index, name=table.types[index].name.encode(), data_dependencies=prerequisites)
        node.attributes.add(name="is_cpu_op", bool_value=False)
        if kind == COMPUTE:
            node.type, node.duration_us = 4, round(value / 1e6)
        elif kind == COLLECTIVE:
            call, node.type = calls[operand], 7
            node.attributes.add(name="comm_type", int64_value={"allreduce": 0, "alltoall": 6}[call.operation])
            node.attributes.add(name="comm_size", int64_value=call.size)
            group_name = group_names.setdefault(call.members, str(len(group_names) + 1))
            node.attributes.add(name="pg_name", string_value=group_name)
        else:
            node.type, peer = 5 if kind == SEND else 6, program.peers[operand]
            src, dst = (rank, peer) if kind == SEND else (peer, rank)
            for name, number in (("comm_src", src), ("comm_dst", dst), ("comm_tag", table.tags[index])):
                node.attributes.add(name=name, int32_value=number)
            node.attributes.add(name="comm_size", int64_value=STAGE_MESSAGE_BYTES)
        yield node


def write_goal(path):
    """Expand each collective into its rounds. A round starts when all messages of the previous one are complete."""
    programs, library, routes = create_job_programs()
    with open(path, "w") as file:
        file.write(f"num_ranks {len(programs.programs)}\n")
        for rank, (program, calls) in enumerate(zip(programs.programs, programs.calls, strict=True)):
            steps = []
            for call in calls:
                plan = library.plan_collective(call, routes)
                steps.append(list(plan.schedule.steps(call.member_indices[rank], plan.size)))
            file.write(f"rank {rank} {{\n{''.join(generate_goal_lines(program, calls, steps))}}}\n")


def generate_goal_lines(program, calls, steps_by_call):
    """Each stream's messages have a cpu, so that they overlap with compute. A GPU's two ports are two nics."""
    table, labels, last_labels = program.table, itertools.count(), []
    for index, prerequisites in enumerate(list_prerequisites(table)):
        cpu = 2 + table.types[index].stream
        kind, value, operand = table.types[index].kind, table.values[index], table.operands[index]
        if kind == COLLECTIVE:
            members = calls[operand].members
            suffix = f"tag {1000 + operand} cpu {cpu} nic {int(members[-1] - members[0] >= 8)}"
            rounds = [
                [f"recv {size}b from {members[peer]} {suffix}" for peer, size in step.receives]
                + [f"send {size}b to {members[peer]} {suffix}" for peer, size in step.sends]
                for step in steps_by_call[operand]
            ]
        elif kind == COMPUTE:
            rounds = [[f"calc {value // 1000}"]]
        else:
            action = f"send {value}b to" if kind == SEND else f"recv {STAGE_MESSAGE_BYTES}b from"
            rounds = [[f"{action} {program.peers[operand]} tag {table.tags[index]} cpu {cpu} nic 1"]]
        previous_labels = [label for prerequisite in prerequisites for label in last_labels[prerequisite]]
        for statements in rounds:
            round_labels = [next(labels) for _ in statements]
            for label, statement in zip(round_labels, statements, strict=True):
                yield f"l{label}: {statement}\n"
                yield from (f"l{label} requires l{previous}\n" for previous in previous_labels)
            # Sends on one NIC are serial already, so the next round needs only the receives.
            previous_labels = [
                label for label, text in zip(round_labels, statements, strict=True) if not text.startswith("send")
            ] or round_labels
        last_labels.append(previous_labels)


if __name__ == "__main__":
    commands = {"fidelity": compare_fidelities, "speed": measure_speed, "goal": write_goal, "chakra": write_chakra}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
