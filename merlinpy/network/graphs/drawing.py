"""Topology plots and link utilization plots."""

import math
import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.extras import require_extra
from merlinpy.engine.io.output import get_image_format, write_atomically
from merlinpy.engine.io.plots import Plot, sanitize_label
from merlinpy.network.graphs import network
from merlinpy.network.graphs.graphml import Attributes
from merlinpy.network.graphs.layout import GraphLayout

with require_extra("plot", "a drawing"):
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection
    from matplotlib.colors import LinearSegmentedColormap, Normalize
    from matplotlib.figure import Figure
    from matplotlib.path import Path
    from matplotlib.ticker import PercentFormatter

MAX_ROUTERS = 20_000
_MAX_LABELS = 150
_MAX_ROW_LABELS = 32
_MAX_REPORT_SPRING_ROUTERS = 400
_MAX_VECTOR_ARCS = 1_200  # above this count the arcs are rasterized
_MAX_ARCS = 3_000  # additional arcs would be occluded
_MAX_UTILIZATION_LABELS = 64
UTILIZATION_COLORMAP = LinearSegmentedColormap.from_list(
    "heat", ["#dde2e8", "#9fc0dc", "#f0c95c", "#e8702a", "#b3122f", "#4a0626"]
)


def draw(graph: Any, path: str | os.PathLike[str] | None = None, layout: str | None = None, **options: Any) -> Figure:
    """Draw a graph file or a networkx graph, read with `import_graph`'s options, and save it to `path` if given.

    Routers with no endpoints are hollow, a colour is a `group`, and a line is wider for more bandwidth.
    """
    image_format = "svg" if path is None else get_image_format(path)
    graph_network = network.load_network(graph, network.parse_import_options(**options), must_be_connected=False)
    router_count = len(graph_network.nodes)
    if router_count > MAX_ROUTERS:
        raise ConfigError(f"{router_count:,} routers are too many to draw. The limit is {MAX_ROUTERS:,}.")
    router_pairs = [(source, target) for source, target, _ in graph_network.links]
    graph_layout = GraphLayout(graph_network.nodes, router_pairs, list(map(len, graph_network.graph.endpoints)))
    figure = _plot_network(graph_network, graph_layout, layout or graph_layout.choose_layout())
    if path is not None:
        with write_atomically(path) as output_file:
            output_file.buffer.write(figure.render_image(image_format, dpi=150))
    return figure


def _plot_network(graph_network: network.Network, graph_layout: GraphLayout, layout: str) -> Plot:
    positions = graph_layout.compute_positions(layout)
    graph, router_count = graph_network.graph, len(graph_network.nodes)
    max_bandwidth = max((link.link_bw for link in graph_network.list_link_attributes() if link.link_bw), default=1)
    capacity_by_pair: defaultdict[tuple[int, int], float] = defaultdict(float)
    for router, (neighbours, links) in enumerate(zip(graph.neighbours, graph_network.link_attributes, strict=True)):
        for peer, link in zip(neighbours, links, strict=True):
            if router < peer:
                capacity_by_pair[router, peer] += float((link.link_bw or max_bandwidth) / max_bandwidth)
    width_scale = min(1.5, max(0.1, 14 / math.sqrt(len(capacity_by_pair) + 1)))
    line_widths = [width_scale * min(4.0, max(0.3, math.sqrt(fraction))) for fraction in capacity_by_pair.values()]
    colours = np.zeros((router_count, 4))
    for group_index, routers in enumerate(graph_layout.groups):
        colours[routers] = colormaps["tab10"](group_index % 10)
    fill_colours = np.where([[bool(addresses)] for addresses in graph.endpoints], colours, 1.0)

    figure = Plot(figsize=(9, 6 if layout == "levels" else 9), layout="constrained")
    axes = figure.add_subplot()
    axes.set_axis_off()
    router_pairs = np.array(list(capacity_by_pair), int).reshape(-1, 2)
    start_points, end_points = positions[router_pairs[:, 0]], positions[router_pairs[:, 1]]
    control_points = (
        _compute_control_points(start_points, end_points, layout, router_count)
        if layout == "grid"  # the links of a row would overlap
        else (start_points + end_points) / 2
    )
    axes.add_collection(
        _create_arcs(start_points, control_points, end_points, linewidths=line_widths, edgecolors="#8a8f98")
    )
    marker_size = min(120, max(2, 6000 / router_count))
    axes.scatter(positions[:, 0], positions[:, 1], s=marker_size, c=fill_colours, edgecolors=list(colours), zorder=2)
    axes.margins(0.06)
    if router_count <= _MAX_LABELS:
        row_sizes = Counter(positions[:, 1])
        labelled_routers = [router for router, y in enumerate(positions[:, 1]) if row_sizes[y] <= _MAX_ROW_LABELS]
        _label_routers(axes, graph.names, positions, labelled_routers, 8)
    link_count = len(graph_network.list_link_attributes())
    axes.set_title(f"{router_count:,} routers, {link_count:,} links, {len(graph.router_by_address):,} endpoints")
    return figure


def _label_routers(axes: Axes, names: Sequence[str], positions: Any, routers: Iterable[int], font_size: float) -> None:
    for router in routers:
        box_style = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.7}
        text_style: dict[str, Any] = {"ha": "center", "fontsize": font_size, "parse_math": False, "bbox": box_style}
        axes.annotate(
            sanitize_label(names[router]), positions[router], (0, 6), textcoords="offset points", **text_style
        )


def _label_radially(axes: Axes, names: Sequence[str], positions: Any, routers: Iterable[int], font_size: float) -> None:
    """Draw the labels of `routers` radially, outside the unit circle."""
    for router in routers:
        x, y = positions[router]
        text_style: dict[str, Any] = {"ha": "left" if x >= 0 else "right", "va": "center", "rotation_mode": "anchor"}
        angle = math.degrees(math.atan2(y, x)) + 180 * (x < 0)
        label = sanitize_label(names[router], 16)
        axes.text(1.04 * x, 1.04 * y, label, rotation=angle, size=font_size, parse_math=False, **text_style)


def _compute_control_points(start_points: Any, end_points: Any, layout: str, router_count: int) -> Any:
    """Return each arc's Bezier control point, offset so that collinear and opposite links do not overlap."""
    midpoints, normals = (start_points + end_points) / 2, (end_points - start_points)[:, ::-1] * (1, -1)
    if layout == "levels":  # the x and y axes have different scales
        return midpoints + np.sign(normals) * (min(0.012, 0.3 / router_count), 0)
    if layout == "circle":  # short arcs curve inwards so that the router markers do not occlude them
        lengths = np.hypot(*normals.T)[:, None]
        return midpoints * (0.72 - 0.15 * lengths) + normals / lengths * np.minimum(0.06, 0.4 * lengths)
    if layout == "grid":  # long links curve around the routers in between
        return midpoints + normals * np.where(np.hypot(*normals.T) > 1, 0.16, 0.08)[:, None]
    return midpoints + normals * (0.16 if layout == "file" else 0.07)


def _create_arcs(start_points: Any, control_points: Any, end_points: Any, **style: Any) -> PathCollection:
    path_codes = [Path.MOVETO, Path.CURVE3, Path.CURVE3]
    paths = [Path(points, path_codes) for points in np.stack((start_points, control_points, end_points), axis=1)]
    return PathCollection(paths, facecolors="none", **style)


def draw_utilization(
    names: Sequence[str],
    nodes: list[Attributes],
    endpoints: Sequence[int],
    utilizations: Mapping[tuple[int, int], float],
) -> Plot:
    """Draw each directed link as a right-curving arc, coloured and stacked by its utilization."""
    router_count = len(names)
    router_pairs = [(source, target) for source, target in utilizations if source < target]
    graph_layout = GraphLayout(nodes, router_pairs, list(endpoints))
    layout = graph_layout.choose_layout(_MAX_REPORT_SPRING_ROUTERS)
    positions = graph_layout.compute_positions(layout).astype(float)
    # Shuffle before the stable sort, so that truncation samples equally utilized links uniformly.
    shuffled_links = random.Random(0).sample(list(utilizations), len(utilizations))
    sorted_links = sorted(shuffled_links, key=utilizations.__getitem__)[-_MAX_ARCS:]
    link_utilizations = np.array([utilizations[pair] for pair in sorted_links])
    start_points, end_points = (positions[[pair[end_index] for pair in sorted_links]] for end_index in (0, 1))
    width_scale = min(1.6, max(0.16, 26 / math.sqrt(len(sorted_links) + 1)))
    # Outliers get a wider line, to stay visible among thousands of links.
    is_outlier = (link_utilizations > 1.3 * np.quantile(link_utilizations, 0.98)) if len(sorted_links) else False

    figure = Plot(figsize=(5.6, 3.8 if layout == "levels" else 4.9), layout="constrained")
    axes = figure.add_subplot()
    axes.set_axis_off()
    control_points = _compute_control_points(start_points, end_points, layout, router_count)
    arcs = _create_arcs(
        start_points,
        control_points,
        end_points,
        linewidths=np.where(is_outlier, max(1.2, 1.5 * width_scale), width_scale * (0.5 + link_utilizations)),
        cmap=UTILIZATION_COLORMAP,
        norm=Normalize(0, 1),
        array=link_utilizations,
        rasterized=len(sorted_links) > _MAX_VECTOR_ARCS,
    )
    axes.add_collection(arcs)
    fill_colours = ["#2b3440" if endpoint_count else "white" for endpoint_count in endpoints]
    marker_style: dict[str, Any] = {"edgecolors": "#2b3440", "linewidths": min(0.8, 100 / router_count)}
    marker_style |= {"s": min(36, max(1, 1500 / router_count)), "rasterized": router_count > _MAX_VECTOR_ARCS / 2}
    axes.scatter(positions[:, 0], positions[:, 1], c=fill_colours, zorder=2, **marker_style)
    if layout != "levels":
        axes.set_aspect("equal", adjustable="datalim")
    max_label_count = _MAX_UTILIZATION_LABELS / (1 if layout == "circle" else 2)
    labelled_routers = range(router_count if router_count <= max_label_count else 0)
    draw_labels = _label_radially if layout == "circle" else _label_routers
    draw_labels(axes, names, positions, labelled_routers, 7)
    if len(sorted_links) < len(utilizations):
        title = f"The {len(sorted_links):,} busiest of {len(utilizations):,} links, counting each direction"
        axes.set_title(title, size=9)
    max_label_length = max((min(len(names[router]), 16) for router in labelled_routers), default=0)
    axes.margins(0.04 + 0.011 * max_label_length if layout == "circle" else 0.06 + 0.007 * max_label_length)
    colorbar = figure.colorbar(
        arcs, ax=axes, format=PercentFormatter(1), shrink=0.6, aspect=28, label="Link utilisation"
    )
    colorbar.outline.set_visible(False)
    return figure
