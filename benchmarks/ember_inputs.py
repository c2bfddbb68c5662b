"""Writes random input files for the Ember motifs that read some. A writer may return another path than it is given."""

import itertools
import math
import struct
from pathlib import Path


def write_graph(rng, rank_count, path):
    edges = [(i, j) for i, j in itertools.combinations(range(1, rank_count + 1), 2) if rng.random() < 4 / rank_count]
    header = f"%%MatrixMarket matrix coordinate integer symmetric\n{rank_count} {rank_count} {len(edges)}\n"
    path.write_text(header + "".join(f"{j} {i} 1\n" for i, j in edges))


def write_mesh(rng, rank_count, path):
    """Write a binary mesh in which some level-0 blocks are divided into eight."""
    shape = [rng.randint(2, 4) for _ in range(3)]
    cells = list(itertools.product(*map(range, shape)))
    refined_cells = set(rng.sample(cells, max(rank_count // 7, 2) if rank_count < 7 * len(cells) else len(cells)))

    def get_level(position, level):
        cell = tuple(coordinate >> level for coordinate in position)
        return int(cell in refined_cells) if cell in cells else -2

    records = []
    for cell in cells:
        level = int(cell in refined_cells)
        for x, y, z in itertools.product(*(range(c << level, c + 1 << level) for c in cell)):
            block_id = level * math.prod(shape) + x + (shape[0] << level) * (y + (shape[1] << level) * z)
            faces = [(x - 1, y, z), (x + 1, y, z), (x, y - 1, z), (x, y + 1, z), (x, y, z - 1), (x, y, z + 1)]
            records.append(struct.pack("<I7b", block_id, level, *(get_level(face, level) for face in faces)))
    bounds = [len(records) * rank // rank_count for rank in range(rank_count + 1)]
    sections = [
        struct.pack("<I", end - start) + b"".join(records[start:end]) for start, end in itertools.pairwise(bounds)
    ]
    header = struct.pack("<IIB3I", rank_count, len(records), 1, *shape)
    offsets = itertools.accumulate(map(len, sections[:-1]), initial=len(header) + 8 * rank_count)
    path.write_bytes(header + struct.pack(f"<{rank_count}Q", *offsets) + b"".join(sections))


def write_search_models(rng, rank_count, path):
    is_polynomial = rng.random() < 0.3
    transitions = [(site, site + 1) for site in range(1, 62)] + [
        (62, 1),
        (39, 25),
        (39, 51),
        (49, 47),
        (50, 41),
        (50, 25),
    ]
    path = path.with_suffix(".poly") if is_polynomial else path

    def format_model(scale):
        if is_polynomial:
            return " ".join(f"{rng.uniform(0, scale / divisor):.4f}" for divisor in (1, 20, 1000))
        values = [f"{rng.uniform(0, scale):.3f}" for _ in range(3)]
        return rng.choice(
            [f"CONSTANT {values[0]}", f"TRACE {' '.join(values)}", f"EXPONENTIAL 0 0.01 0.02 {math.log(scale):.3f}"]
        )

    for suffix, keys, scale in (
        ("msg", [(site,) for site in range(1, 63)], rng.choice([100, 14_000])),
        ("exec", transitions, 2),
    ):
        lines = ["site " * len(keys[0]) + "threads 0,0 1,0 2,1"] * is_polynomial
        lines += [f"{' '.join(map(str, key))} 1 {format_model(scale)}" for key in keys]
        Path(f"{path}.{suffix}").write_text("\n".join(lines) + "\n")
    return path


def write_vertices(rng, rank_count, path):
    *first_edges, edge_count = itertools.accumulate((rng.randint(1, 90) for _ in range(600)), initial=0)
    path.write_text(f"{edge_count}\n" + "".join(f"{vertex} {edge}\n" for vertex, edge in enumerate(first_edges)))


def write_traces(rng, rank_count, path):
    """Write SIRIUS traces of shifts and collectives, on all ranks and on the even and odd ones. SST has no Isend."""
    phases = [(rng.choice([1, 300, 2500]), rng.randrange(2), rng.randint(1, 5)) for _ in range(6)]
    for rank in range(rank_count):
        calls = [(1, ""), (256, "IiiI", 0, rank % 2, rank // 2, 5)]
        for tag, (count, is_split, distance) in enumerate(phases):
            communicator, local_rank, size = (
                (5, rank // 2, len(range(rank % 2, rank_count, 2))) if is_split else (0, rank, rank_count)
            )
            source = (local_rank - distance) % size if tag % 2 else 2**31 - 1
            calls.append((17, "8xIIiiIQ", count, 2, source, tag, communicator, 77))
            calls.append((4, "8xIIiiI", count, 2, (local_rank + distance) % size, tag, communicator))
            calls.append((128, "Q8x", 77) if distance % 2 else (129, "IQ", 1, 77))
        count = phases[0][0]
        calls += [(65, "16xIIII", count, 1, 1, 5), (66, "16xIIIiI", count, 8, 16, 1, 0), (67, "8xIIiI", count, 4, 0, 5)]
        calls += [(64, "I", 0), (257, "I", 5), (2, "")]
        times = itertools.accumulate(rng.uniform(0, 2e-6) for _ in itertools.count())
        records = [
            struct.pack(f"<Id{layout}di", code, next(times), *values, next(times), 0) for code, layout, *values in calls
        ]
        Path(f"{path}.{rank}").write_bytes(b"".join(records))


WRITERS = {
    "Unstructured": write_graph,
    "3DAMR": write_mesh,
    "BFS": write_search_models,
    "TriCount": write_vertices,
    "SIRIUSTrace": write_traces,
}
