"""Plots of cost against vector size and against rank count."""

from collections.abc import Callable, Sequence
from typing import Any

from merlinpy.engine.extras import require_extra
from merlinpy.engine.units import format_size
from merlinpy.tools.cost.report import Ranking

with require_extra("plot", "a figure"):
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter


def create_figure(by_size: Sequence[Ranking], by_ranks: Sequence[Ranking]) -> Figure:
    """Draw one curve per algorithm. If `by_size` is empty, the size panel is omitted."""
    figure = Figure(figsize=(13 if by_size else 8, 5.5), layout="constrained")
    panels = figure.subplots(1, 1 + bool(by_size), squeeze=False)[0]
    algorithm_names = list(dict.fromkeys(cost.algorithm for ranking in (*by_size, *by_ranks[::-1]) for cost in ranking))
    lines_by_algorithm: dict[str, Any] = {}
    operation, size_bytes = by_ranks[0].operation, by_ranks[0].size_bytes
    if by_size:
        lines_by_algorithm |= _draw_curves(panels[0], algorithm_names, by_size, lambda ranking: ranking.size_bytes)
        panels[0].set(title=f"{operation} on {by_size[0].ranks:,} ranks", xlabel="Vector size", xscale="log")
        panels[0].xaxis.set_major_formatter(EngFormatter("B"))
    lines_by_algorithm |= _draw_curves(panels[-1], algorithm_names, by_ranks, lambda ranking: ranking.ranks)
    panels[-1].set(title=f"{operation} of {format_size(8 * size_bytes)}" if size_bytes else operation, xlabel="Ranks")
    panels[-1].set_xscale("log", base=2)
    panels[-1].xaxis.set_major_formatter("{x:,.0f}")
    figure.legend(lines_by_algorithm.values(), lines_by_algorithm.keys(), loc="outside right upper", frameon=False)
    return figure


def _draw_curves(
    axes: Any, algorithm_names: list[str], rankings: Sequence[Ranking], get_x: Callable[[Ranking], int]
) -> dict[str, Any]:
    lines_by_algorithm = {}
    for index, algorithm_name in enumerate(algorithm_names):
        points = [
            (get_x(ranking), cost.time_s)
            for ranking in rankings
            for cost in ranking
            if cost.algorithm == algorithm_name
        ]
        if points:
            line_style = {"color": colormaps["tab10"](index % 10), "linestyle": "-" if index < 10 else "--"}
            [lines_by_algorithm[algorithm_name]] = axes.plot(
                *zip(*points, strict=True), marker="o", markersize=3, **line_style
            )
    axes.set(ylabel="Time", yscale="log" if any(ranking.best.time_s for ranking in rankings) else "linear")
    axes.yaxis.set_major_formatter(EngFormatter("s"))
    axes.grid(alpha=0.3)
    return lines_by_algorithm
