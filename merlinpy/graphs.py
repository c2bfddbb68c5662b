"""Graph generation, description and drawing."""

import os
from typing import TYPE_CHECKING, Any

from merlinpy.network.graphs import generators
from merlinpy.network.graphs.clusters import cluster as cluster
from merlinpy.network.graphs.description import describe as describe
from merlinpy.network.graphs.dragonfly_paths import local_global_local as local_global_local
from merlinpy.network.graphs.files import save as save
from merlinpy.network.graphs.generators import *  # noqa: F403

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["cluster", "describe", "draw", "local_global_local", "save"]
__all__ += generators.__all__


def draw(graph: Any, path: str | os.PathLike[str] | None = None, layout: str | None = None, **options: Any) -> Figure:
    """Draw a graph file or a networkx graph, and save it to `path` if given. It needs the extra `plot`."""
    from merlinpy.network.graphs import drawing

    return drawing.draw(graph, path, layout, **options)
