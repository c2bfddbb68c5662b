"""The report's plots, sized for one column of a paper. Curves differ by marker and by colour."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from merlinpy.engine.extras import require_extra
from merlinpy.engine.io.plots import Plot, sanitize_label
from merlinpy.network.graphs.drawing import UTILIZATION_COLORMAP
from merlinpy.report.curves import Curve, Point
from merlinpy.report.results.collectives import CollectiveTime
from merlinpy.report.results.model import Distribution, FlowGroup, RunData

with require_extra("plot", "a report or figure"):
    from matplotlib import colormaps, rc_context
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch, PathPatch
    from matplotlib.path import Path
    from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

_FIGURE_SIZE = (4.8, 3.2)  # width and height, in inches
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")  # colour-blind safe
_MARKERS = "os^DvP<X"
_GREY = "#6b7480"
_MAX_INLINE_LEGEND_ENTRIES = 6
_MAX_LEGEND_ENTRIES = 24
_MAX_MATRIX_SIZE = 160  # maximum number of cells per side of the link matrix
_MAX_BARS = 30
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "legend.fontsize": 8,
    "legend.edgecolor": "none",
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
}
_NUMBER_FORMATTER = FuncFormatter(lambda value, _: f"{value:,.10g}")


def apply_style() -> AbstractContextManager[None]:
    """Return a context that applies the plot style and disables TeX parsing of user-supplied names."""
    return rc_context(_STYLE)


def _create_axes(x_label: str, y_label: str, figure_size: tuple[float, float] = _FIGURE_SIZE) -> tuple[Plot, Axes]:
    figure = Plot(figsize=figure_size, layout="constrained")
    axes = figure.add_subplot(xlabel=sanitize_label(x_label, 70), ylabel=y_label)
    axes.grid(color="#e4e8ec", linewidth=0.6)
    return figure, axes


def _select_time_unit(nanoseconds: float) -> tuple[float, str]:
    """Return the length in ns and the name of the display unit for times of about `nanoseconds`."""
    return next(((ns, name) for ns, name in ((1e9, "s"), (1e6, "ms"), (1e3, "µs")) if nanoseconds >= 2 * ns), (1, "ns"))


def _fit_scale(axes: Axes, axis_name: str, values: Sequence[float]) -> None:
    """Use a logarithmic axis if `values` span more than a factor of 12, and otherwise a linear axis from 0."""
    axis = getattr(axes, f"{axis_name}axis")
    if values and 0 < 12 * min(values) < max(values):
        axes.set(**{f"{axis_name}scale": "log"})
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 200 * min(values) else (1,)))
        axis.set_minor_formatter(NullFormatter())
    else:
        axes.set(**{f"{axis_name}lim": (0, 1.08 * max(values, default=0) or 1)})
    axis.set_major_formatter(_NUMBER_FORMATTER)


def _add_legend(axes: Axes, entries: list[tuple[Any, str]], location: Any = "best") -> None:
    if len(entries) > _MAX_LEGEND_ENTRIES:
        shown_count = _MAX_LEGEND_ENTRIES - 1
        entries = [*entries[:shown_count], (Line2D([], [], ls=""), f"and {len(entries) - shown_count} more")]
    handles, labels = [handle for handle, _ in entries], [sanitize_label(label, 48) for _, label in entries]
    blank_labels = [" "] * len(entries)  # matplotlib would hide a label that starts with an underscore
    is_large = len(entries) > _MAX_INLINE_LEGEND_ENTRIES or max(map(len, labels), default=0) > 28
    if location in ("below", "outside") or is_large:
        figure: Any = axes.figure
        line_width = 150 if location == "below" else 64  # legend width in characters; only wide figures use "below"
        column_count = max(1, min(line_width // 16, line_width // (max(map(len, labels)) + 6)))
        figure.set_figheight(figure.get_figheight() + 0.17 * -(-len(entries) // column_count))
        legend = figure.legend(handles, blank_labels, loc="outside lower center", ncols=column_count)
    elif entries:
        legend = axes.legend(handles, blank_labels, loc=location)
    for text, label in zip(legend.get_texts() if entries else (), labels, strict=True):
        text.set_text(label)


def _draw_curves(axes: Axes, curves: Sequence[Curve], unit_ns: float = 1) -> list[tuple[Any, str]]:
    """Draw `curves` and return the legend entries. Saturated points have hollow markers and dotted lines."""
    points = [point for curve in curves for point in curve.points]
    is_numeric = all(isinstance(point.x, int | float) for point in points)
    categories = () if is_numeric else dict.fromkeys(str(point.x) for point in points)
    category_indices = {name: index for index, name in enumerate(categories)}
    entries: list[tuple[Any, str]] = []
    for index, curve in enumerate(curves):
        colour, marker = _COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)]
        sorted_points = sorted(curve.points, key=lambda point: point.x) if is_numeric else curve.points
        x_offset = 0.5 * ((index + 0.5) / len(curves) - 0.5)
        x = np.array(
            [point.x if is_numeric else category_indices[str(point.x)] + x_offset for point in sorted_points], float
        )
        y, error_margins = (
            np.array([getattr(point, name) for point in sorted_points], float) / unit_ns for name in ("y", "error")
        )
        is_saturated = np.array([point.saturated for point in sorted_points], bool)
        if is_numeric:
            axes.plot(x, y, ":", color=colour, linewidth=1)
        style: dict[str, Any] = {"color": colour, "marker": marker}
        axes.plot(x, np.where(is_saturated, np.nan, y), ls="-" if is_numeric else "", zorder=3, **style)
        axes.plot(x[is_saturated], y[is_saturated], ls="", markerfacecolor="white", zorder=2.5, **style)
        if error_margins.any():
            axes.errorbar(x, y, error_margins, fmt="none", ecolor=colour, elinewidth=0.8, capsize=2, zorder=2)
        if curve.label:
            entries.append((Line2D([], [], color=colour, marker=marker), curve.label))
    if not is_numeric:
        label_style: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, category_indices)) > 45 else {}
        tick_labels = [sanitize_label(name, 24) for name in category_indices]
        axes.set_xticks(range(len(tick_labels)), tick_labels, **label_style)
        axes.set_xlim(-0.5, len(category_indices) - 0.5)
    if any(point.saturated for point in points):
        entries.append((Line2D([], [], color=_GREY, marker="o", ls=":", markerfacecolor="white"), "saturated"))
    return entries


def plot_times(curves: Sequence[Curve], x_label: str, y_label: str) -> Plot:
    """Plot curves whose y values are in nanoseconds."""
    values = [point.y for curve in curves for point in curve.points]
    unit_ns, unit_name = _select_time_unit(min(values))
    figure, axes = _create_axes(x_label, f"{y_label} ({unit_name})")
    entries = _draw_curves(axes, curves, unit_ns)
    upper_bounds = [(point.y + point.error) / unit_ns for curve in curves for point in curve.points]
    _fit_scale(axes, "y", [value / unit_ns for value in values] + upper_bounds)
    _fit_x_axis(axes, curves)
    _add_legend(axes, entries)
    return figure


def plot_loads(curves: Sequence[Curve], x_label: str, y_label: str, has_diagonal: bool = False) -> Plot:
    """Plot curves whose y values are loads. `has_diagonal` adds the line accepted = offered."""
    figure, axes = _create_axes(x_label, y_label)
    entries = _draw_curves(axes, curves)
    if has_diagonal:
        axes.axline((0, 0), slope=1, color=_GREY, linewidth=0.6, zorder=1)
    axes.set_ylim(0, 1.1 * max(point.y + point.error for curve in curves for point in curve.points) or 1)
    _fit_x_axis(axes, curves)
    _add_legend(axes, entries)
    return figure


def _fit_x_axis(axes: Axes, curves: Sequence[Curve]) -> None:
    values = [point.x for curve in curves for point in curve.points]
    if all(isinstance(value, int | float) and value >= 0 for value in values):
        if min(values) == 0 < max(values):  # a margin keeps the markers and error bars at 0 whole
            axes.set_xlim(-0.04 * max(values), 1.04 * max(values))
        elif max(values) <= 2:  # values up to 2 are treated as offered loads
            axes.set_xlim(0, max(values) * (1.04 if len(set(values)) > 1 else 1.5) or 1)
        else:
            _fit_scale(axes, "x", values)


def _get_sequential_colours(colour_count: int) -> list[Any]:
    """Return `count` colours of a sequential colour map."""
    return list(colormaps["viridis"](np.linspace(0, 0.85, colour_count))) if colour_count > 1 else [_COLOURS[0]]


def plot_distributions(series: Sequence[tuple[str, Distribution, int]], is_tail: bool) -> Plot:
    """Plot the CDF of each (label, distribution, sample count), or with `is_tail` the CCDF on a log scale."""
    medians = (distribution.latency_ns[len(distribution.latency_ns) // 2] for _, distribution, _ in series)
    unit_ns, unit_name = _select_time_unit(min(medians))
    figure, axes = _create_axes(f"Latency ({unit_name})", "CCDF" if is_tail else "CDF")
    entries, values = [], []
    for (label, distribution, sample_count), colour in zip(series, _get_sequential_colours(len(series)), strict=True):
        x, fraction = np.array(distribution.latency_ns) / unit_ns, np.array(distribution.percent) / 100
        y = np.maximum(1 - fraction, 1 / sample_count) if is_tail else fraction
        entries.append((axes.plot(x, y, color=colour)[0], label))
        values += [x[0], x[-1]]
    _fit_scale(axes, "x", values)
    if is_tail:
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:.10f}".rstrip("0").rstrip(".") + "%")
    _add_legend(axes, entries)
    return figure


def plot_link_balance(series: Sequence[tuple[str, Sequence[float]]]) -> Plot:
    """Plot the utilization of every link in descending order."""
    figure, axes = _create_axes("Link rank", "Utilisation", (4.8, 2.6))
    entries = []
    for (label, utilizations), colour in zip(series, _get_sequential_colours(len(series)), strict=True):
        sorted_values = np.sort(utilizations)[::-1]
        link_count = len(sorted_values)
        ranks = np.unique(np.r_[np.geomspace(1, link_count, 60), np.linspace(1, link_count, 200)].astype(int)) - 1
        line = axes.plot(
            np.r_[ranks, link_count], sorted_values[np.r_[ranks, -1]], color=colour, drawstyle="steps-post"
        )[0]
        entries.append((line, label))
    axes.set_ylim(0, 1.04)
    axes.margins(x=0.01)
    axes.xaxis.set(major_locator=MaxNLocator(6, integer=True), major_formatter=_NUMBER_FORMATTER)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(axes, entries if len(entries) > 1 else [])
    return figure


def plot_link_matrix(size: int, utilizations: Mapping[tuple[int, int], float]) -> Plot:
    """Plot a matrix in which each cell has the maximum link utilization between two ranges of routers."""
    figure, axes = _create_axes("Destination router index", "Source router index", (4.8, 4.1))
    routers_per_cell = -(-size // _MAX_MATRIX_SIZE)
    cells = np.full((-(-size // routers_per_cell),) * 2, np.nan)
    rows, columns = (np.array(list(utilizations)) // routers_per_cell).T
    np.fmax.at(cells, (rows, columns), list(utilizations.values()))
    extent = (0, len(cells) * routers_per_cell, len(cells) * routers_per_cell, 0)
    image = axes.imshow(cells, cmap=UTILIZATION_COLORMAP, vmin=0, vmax=1, extent=extent, interpolation="none")
    axes.grid(False)
    figure.colorbar(image, format=PercentFormatter(1), shrink=0.8, aspect=28, label="Link utilisation")
    return figure


def plot_timeline(results: RunData) -> Plot:
    series = results.series
    unit_ns, unit_name = _select_time_unit(series[-1].end_ps / 1000)
    bin_edges = np.array([series[0].start_ps, *(sample.end_ps for sample in series)]) / 1000 / unit_ns
    panels = {
        "Host links": {"injected": "sending", "throughput": "receiving"},
        "Router links": {"mean_utilization": "mean", "max_utilization": "maximum"},
    }
    counter_keys = {"Path changes": "path_changes", "Drops": "dropped"}
    counter_keys = {label: key for label, key in counter_keys.items() if any(getattr(sample, key) for sample in series)}
    figure = Plot(figsize=(7.6, 3.2 + 1.1 * len(counter_keys)), layout="constrained")
    height_ratios = [3] * len(panels) + [2] * len(counter_keys)
    panel_axes: Any = figure.subplots(len(height_ratios), sharex=True, height_ratios=height_ratios)
    event_styles = {"failed": ("#b3122f", "link failed"), "restored": ("#009e73", "link restored")}
    for axes, label in zip(panel_axes, [*panels, *counter_keys], strict=True):
        axes.set_ylabel(label)
        axes.grid(color="#e4e8ec", linewidth=0.6)
        for (key, text), colour in zip(panels.get(label, {}).items(), _COLOURS, strict=False):
            values = [getattr(sample, key) for sample in series]
            axes.stairs(values, bin_edges, baseline=None, color=colour, linewidth=1.4, label=text)
        if label in counter_keys:
            axes.stairs([getattr(sample, counter_keys[label]) for sample in series], bin_edges, fill=True, color=_GREY)
            axes.yaxis.set(major_locator=MaxNLocator(3, integer=True), major_formatter=_NUMBER_FORMATTER)
        else:
            axes.set_ylim(0, 1.05)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        for event in dict.fromkeys(record.event for record in results.link_events):
            colour, text = event_styles.get(event, (_GREY, "bandwidth changes"))
            event_times = sorted(
                {record.time_ps / 1000 / unit_ns for record in results.link_events if record.event == event}
            )
            style = {"transform": axes.get_xaxis_transform(), "rasterized": len(event_times) > 200}
            legend_label = text if axes is panel_axes[0] else ""
            axes.vlines(event_times, 0, 1, colors=colour, linestyles="--", label=legend_label, linewidth=0.8, **style)
        if label in panels:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    panel_axes[-1].set(xlabel=f"Simulated time ({unit_name})", xlim=(bin_edges[0], bin_edges[-1] or 1))
    figure.align_ylabels()
    return figure


class Box(NamedTuple):
    """A rectangle in a band, from `start_s` to `end_s`. `offset` and `height` are fractions of the band's height."""

    band: int
    start_s: float
    end_s: float
    offset: float
    height: float


def plot_bands(names: Sequence[str], boxes: Mapping[str, Sequence[Box]], grey_labels: Sequence[str]) -> Plot:
    """Plot one band per entry of `names`, with one colour per label of `boxes`, and up to two `grey_labels`."""
    start_s = min(box.start_s for label_boxes in boxes.values() for box in label_boxes)
    end_s = max(box.end_s for label_boxes in boxes.values() for box in label_boxes)
    unit_ns, name = _select_time_unit(1e9 * end_s)
    figure_height = 0.9 + min(0.6 * len(names), 2 + 0.16 * len(names), 7)
    figure, axes = _create_axes(f"Simulated time ({name})", "", (9.4, figure_height))
    labels = [label for label in boxes if label not in grey_labels]
    colours = dict(zip(labels, (*_COLOURS[:6], "#5e3c99", "#8c510a", "#f0e442", "#333333"), strict=False))
    colours |= {
        label: grey_colour
        for label, grey_colour in zip(grey_labels, ("#d3d8de", "#8b95a1"), strict=False)
        if label in boxes
    }
    is_dense = sum(map(len, boxes.values())) > 1500
    for label, colour in colours.items():
        band, start_time, end_time, offset, fraction = np.array(boxes[label], float).reshape(-1, 5).T
        top_edge = band - 0.4 + 0.8 * offset
        bottom_edge = top_edge + 0.8 * fraction
        corners = np.array(
            [(start_time, top_edge), (end_time, top_edge), (end_time, bottom_edge), (start_time, bottom_edge)]
        ).transpose(2, 0, 1)
        corners[:, :, 0] *= 1e9 / unit_ns
        compound_path = Path.make_compound_path_from_polys(corners)  # separate shapes would show seams between them
        axes.add_artist(PathPatch(compound_path, facecolor=colour, linewidth=0, snap=False, rasterized=is_dense))
    axes.set(xlim=(1e9 * start_s / unit_ns, 1e9 * end_s / unit_ns), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(_NUMBER_FORMATTER)
    if len(names) <= _MAX_BARS:
        axes.set_yticks(range(len(names)), [sanitize_label(name, 28) for name in names])
    else:
        axes.set_ylabel("Job")
    axes.grid(False, axis="y")
    _add_legend(axes, [(Patch(color=colour), label) for label, colour in colours.items()], "below")
    return figure


def plot_stacked_times(names: Sequence[str], curves: Sequence[Curve], x_label: str) -> Plot:
    """Plot a bar for each of `names`, with a segment for each curve. Point i of a curve is its time in bar i, in ns."""
    totals = np.sum([[point.y for point in curve.points] for curve in curves], axis=0)
    unit_ns, unit_name = _select_time_unit(totals.max())
    figure, axes = _create_axes(f"{x_label} ({unit_name})", "", (6.4, 0.9 + 0.3 * len(names)))
    entries: list[tuple[Any, str]] = []
    start_times = np.zeros(len(names))
    for curve, colour in zip(curves, _COLOURS, strict=False):
        times = np.array([point.y for point in curve.points]) / unit_ns
        bars = axes.barh(range(len(names)), times, 0.65, start_times, color=colour)
        start_times = start_times + times
        if times.any():
            entries.append((bars, curve.label))
    axes.bar_label(bars, [f"{time:,.4g}" for time in start_times], padding=3)
    axes.set_yticks(range(len(names)), [sanitize_label(name, 48) for name in names])
    axes.set(xlim=(0, 1.12 * start_times.max() or 1), ylim=(len(names) - 0.4, -0.6))
    axes.grid(False, axis="y")
    _add_legend(axes, entries, "outside")
    return figure


def plot_collectives(collectives: Sequence[CollectiveTime], end_s: float) -> Plot:
    """Plot a bar from each collective's start to its finish. An unfinished bar is hatched and ends at `end_s`."""
    started_collectives = [collective for collective in collectives if collective.start_s is not None][:_MAX_BARS]
    unit_ns, unit_name = _select_time_unit(
        1e9 * max(collective.finish_s or end_s for collective in started_collectives)
    )
    figure, axes = _create_axes(f"Simulated time ({unit_name})", "", (7.6, 0.9 + 0.24 * len(started_collectives)))
    job_ids = list(dict.fromkeys(collective.job for collective in started_collectives))
    for row_index, collective in enumerate(started_collectives):
        start_time = 1e9 * (collective.start_s or 0) / unit_ns
        finish_time = 1e9 * (end_s if collective.finish_s is None else collective.finish_s) / unit_ns
        colour = _COLOURS[job_ids.index(collective.job) % len(_COLOURS)]
        fill_style: dict[str, Any] = (
            {"fill": False, "hatch": "///"} if collective.finish_s is None else {"color": colour}
        )
        axes.barh(row_index, finish_time - start_time, 0.6, start_time, edgecolor=colour, **fill_style)
    labels = [
        f"{f'job {timing.job}: ' if len(job_ids) > 1 else ''}{timing.operation}, {timing.algorithm}"
        for timing in started_collectives
    ]
    axes.set_yticks(range(len(started_collectives)), [sanitize_label(label, 48) for label in labels])
    axes.set_ylim(len(started_collectives) - 0.4, -0.6)
    axes.grid(False, axis="y")
    return figure


def plot_flow_groups(groups: Sequence[FlowGroup], is_slowdown: bool) -> Plot:
    """Plot the percentiles of slowdown, or else of completion time, against flow size."""
    rows = [
        (group.max_size_bytes, group.slowdown if is_slowdown else group.completion_time_s)
        for group in groups
        if group.unfinished < group.flows
    ]
    unit_ns, unit_name = _select_time_unit(1e9 * min(percentiles.p50 or 0 for _, percentiles in rows))
    scale = 1 if is_slowdown else 1e9 / unit_ns
    curves = [
        Curve(label, [Point(size, scale * getattr(percentiles, name), 0, False) for size, percentiles in rows])
        for name, label in (("p99", "99th percentile"), ("p95", "95th percentile"), ("p50", "median"))
    ]
    figure, axes = _create_axes("Flow size (B)", "Slowdown" if is_slowdown else f"Completion time ({unit_name})")
    entries = _draw_curves(axes, curves)
    _fit_scale(axes, "x", [size for size, _ in rows])
    _fit_scale(axes, "y", [point.y for curve in curves for point in curve.points])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _add_legend(axes, entries)
    return figure


def plot_flow_completions(finish_times_s: Sequence[float], flow_count: int) -> Plot:
    unit_ns, unit_name = _select_time_unit(1e9 * max(finish_times_s))
    figure, axes = _create_axes(f"Simulated time ({unit_name})", "Flows finished")
    ranks = np.unique(np.linspace(0, len(finish_times_s) - 1, 400).astype(int))
    x = np.sort(finish_times_s)[ranks] * 1e9 / unit_ns
    axes.step(np.r_[0, x], np.r_[0, (ranks + 1) / flow_count], where="post", color=_COLOURS[0])
    axes.set(xlim=(0, None), ylim=(0, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
