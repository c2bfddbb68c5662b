"""CSV writer for path tables: one line per path, with routers identified by node name."""

import os
from collections.abc import Mapping, Sequence

from merlinpy.network.routing.table_file import PATHS, format_node_cell, open_table_writer

type PathTable = Mapping[int, Mapping[int, Sequence[tuple[float, Sequence[int]]]]]


def write_path_table(path: str | os.PathLike[str], table: PathTable, names: Sequence[str]) -> None:
    """Write `table[source][destination] -> [(weight, hops), ...]`. Router r is the node `names[r]`."""
    cells = [format_node_cell(name) for name in names]
    max_hop_count = max((len(hops) for row in table.values() for paths in row.values() for _, hops in paths), default=0)
    with open_table_writer(path, PATHS, max_hop_count - 1) as file:
        for source, row in table.items():
            for destination, paths in row.items():
                for weight, hops in paths if source != destination else ():
                    via_cells = (cells[hop] for hop in hops[:-1])
                    file.write(",".join([cells[source], cells[destination], f"{weight:.9g}", *via_cells]) + "\n")
