"""The report of one run."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from merlinpy.engine.units import format_time
from merlinpy.report.base import Report
from merlinpy.report.curves import Curve, Point
from merlinpy.report.page import Page
from merlinpy.report.rank_report import add_rank_tables, plot_rank_timelines
from merlinpy.report.results.model import Distribution, LoadPoint, RunData
from merlinpy.report.results.summary import find_busiest_links, format_load_label, make_load_rows, select_diagnoses

if TYPE_CHECKING:
    from merlinpy.engine.io.plots import Plot


OFFERED_LOAD_LABEL = "Offered load (fraction of host link bandwidth)"
_MAX_CURVES = 6  # maximum number of loads in one distribution plot
_BUSIEST_LINK_COUNT = 10
_MATRIX_ROUTER_THRESHOLD = 150  # above this router count, the report adds the link matrix
_CAPTIONS = {
    "latency": "Latency against load. At a saturated load it grows with the length of the run.",
    "accepted": "Accepted against offered load. On the diagonal, the two are equal.",
    "distribution": "The distribution of latency.",
    "tail": "The tail of that distribution.",
    "network": "An arc is one direction of a link, drawn to the right of it. Hollow routers have no endpoints.",
    "matrix": "The same links as a matrix. A cell shows the busiest of its links.",
    "balance": "Link utilisation in descending order.",
    "timeline": "Link utilisation, path changes and link events over time.",
    "collectives": "From the first rank's start to the last rank's finish.",
    "ranks": "The operations of selected ranks, with a row for each stream.",
    "flows": "The distribution of flow completion times.",
    "slowdown": "Completion time over that of a lone flow. Each point is a group of flows, at its largest size.",
    "completion": "Completion time of the same groups.",
}
_DEDICATED_SECTIONS = (
    *("loads", "links", "diagnosis", "windows", "routers", "configuration", "collectives", "flows", "traces"),
    *(
        "flow_groups",
        "series",
        "link_events",
        "cut_off",
        "controllers",
        "packet_traces",
        "ranks",
        "iterations",
        "rank_timelines",
    ),
)


class RunReport(Report):
    def __init__(self, results: RunData, title: str = "") -> None:
        self.results = results
        self.title = title or os.path.basename(results.run.input.get("file", "")) or "Run"
        self._load = results.find_saturation_load()

    def get_figure_factories(self) -> dict[str, Callable[[], Plot]]:
        from merlinpy.report import charts

        results = self.results
        finish_times = [flow.finish_s for flow in results.flows if flow.finish_s is not None]
        latency_curves, distributions = self._get_latency_curves(), self._get_distributions()
        accepted_curves, end_s = self._get_accepted_curves(), results.simulated_time_ps / 1e12
        has_collectives = any(collective.start_s is not None for collective in results.collectives)
        has_link_ends = results.links and all(link.dst for link in results.links)  # a platform's links have no ends
        has_size_groups = any(group.unfinished < group.flows for group in results.flow_groups)
        figure_specs: dict[str, tuple[Any, Callable[[], Plot]]] = {
            "latency": (latency_curves, lambda: charts.plot_times(latency_curves, OFFERED_LOAD_LABEL, "Latency")),
            "ranks": (results.rank_timelines, lambda: plot_rank_timelines(results.rank_timelines)),
            "collectives": (has_collectives, lambda: charts.plot_collectives(results.collectives, end_s)),
            "accepted": (
                results.loads,
                lambda: charts.plot_loads(accepted_curves, OFFERED_LOAD_LABEL, "Accepted load", True),
            ),
            "distribution": (distributions, lambda: charts.plot_distributions(distributions, False)),
            "tail": (distributions, lambda: charts.plot_distributions(distributions, True)),
            "flows": (finish_times, lambda: charts.plot_flow_completions(finish_times, len(results.flows))),
            "slowdown": (has_size_groups, lambda: charts.plot_flow_groups(results.flow_groups, True)),
            "completion": (has_size_groups, lambda: charts.plot_flow_groups(results.flow_groups, False)),
            "network": (has_link_ends, self._plot_network),
            "matrix": (
                has_link_ends,
                lambda: charts.plot_link_matrix(len(self._get_router_indices()), self._get_pair_utilizations()),
            ),
            "balance": (results.links, lambda: charts.plot_link_balance(self._get_balance_series())),
            "timeline": (results.series, lambda: charts.plot_timeline(results)),
        }
        return {name: create_figure for name, (figure_data, create_figure) in figure_specs.items() if figure_data}

    def list_informative_figures(self) -> list[str]:
        results = self.results
        latency_count = len({time for _, series, _ in self._get_distributions() for time in series.latency_ns})
        value_counts = {
            "latency": max((len(curve.points) for curve in self._get_latency_curves()), default=0),
            "accepted": max(map(len, self._group_loads_by_job().values()), default=0),
            "distribution": latency_count,
            "tail": latency_count,
            "collectives": sum(collective.start_s is not None for collective in results.collectives),
            "flows": len({flow.finish_s for flow in results.flows}),
            "slowdown": len(results.flow_groups),
            "completion": len(results.flow_groups),
            "balance": len(results.links) * any(link.utilization for link in results.links),
            "timeline": len(results.series),
        }
        return [name for name in self.get_figure_factories() if name not in value_counts or value_counts[name] > 1]

    @cached_property
    def _page_figures(self) -> list[str]:
        return self.list_informative_figures()

    def _group_loads_by_job(self) -> dict[str, list[LoadPoint]]:
        loads_by_job: dict[str, list[LoadPoint]] = {}
        for load in self.results.loads:
            loads_by_job.setdefault(f"job {load.job}", []).append(load)
        return loads_by_job

    def _get_latency_curves(self) -> list[Curve]:
        """Return the mean latency curve of each job, and with a single job also the 99th percentile."""
        loads_by_job = self._group_loads_by_job()
        curve_specs = [(f"{job_label}, mean", loads, "mean") for job_label, loads in loads_by_job.items()]
        if len(loads_by_job) == 1:
            curve_specs = [("mean", self.results.loads, "mean"), ("99th percentile", self.results.loads, "p99")]
        curves = [
            Curve(
                label,
                [
                    Point(load.offered, getattr(load.latency_ns, statistic_name), 0, load.saturated)
                    for load in loads
                    if load.packets
                ],
            )
            for label, loads, statistic_name in curve_specs
        ]
        return [curve for curve in curves if curve.points]

    def _get_accepted_curves(self) -> list[Curve]:
        loads_by_job = self._group_loads_by_job()
        return [
            Curve(
                job_label if len(loads_by_job) > 1 else "",
                [Point(load.offered, load.accepted, 0, load.saturated) for load in loads],
            )
            for job_label, loads in loads_by_job.items()
        ]

    def _select_loads(self) -> list[tuple[str, LoadPoint]]:
        loads = _subsample_items(sorted(self.results.loads, key=lambda load: load.offered), _MAX_CURVES)
        return [(format_load_label(self.results, load), load) for load in loads]

    def _get_distributions(self) -> list[tuple[str, Distribution, int]]:
        series = [(label, load.distribution, load.packets) for label, load in self._select_loads()]
        series += [
            (f"job {trace.job}, messages", trace.distribution, trace.delivered_messages)
            for trace in self.results.traces
        ]
        return [series_entry for series_entry in series if series_entry[1].percent]

    def _get_balance_series(self) -> list[tuple[str, list[float]]]:
        loads_by_window = {(load.start_ps, load.end_ps): (label, load) for label, load in self._select_loads()}
        series = [(label, self.results.utilization(load)) for label, load in loads_by_window.values()]
        return series or [("", self.results.utilization())]

    def _get_router_indices(self) -> dict[str, int]:
        router_names = [router.name for router in self.results.routers] + [link.src for link in self.results.links]
        return {name: index for index, name in enumerate(dict.fromkeys(router_names))}

    def _get_pair_utilizations(self) -> dict[tuple[int, int], float]:
        """Return the maximum link utilization for each ordered pair of router indices."""
        router_indices = self._get_router_indices()
        utilizations: dict[tuple[int, int], float] = {}
        for link, utilization in zip(self.results.links, self.results.utilization(self._load), strict=True):
            router_pair = (router_indices[link.src], router_indices[link.dst])
            utilizations[router_pair] = max(utilization, utilizations.get(router_pair, 0))
        return utilizations

    def _plot_network(self) -> Plot:
        from merlinpy.network.graphs.drawing import draw_utilization

        names = list(self._get_router_indices())
        routers_by_name = {router.name: router for router in self.results.routers}
        positions = [routers_by_name[name].place if name in routers_by_name else {} for name in names]
        endpoint_counts = [routers_by_name[name].endpoints if name in routers_by_name else 1 for name in names]
        return draw_utilization(names, positions, endpoint_counts, self._get_pair_utilizations())

    def _fill_page(self, page: Page) -> None:
        results = self.results
        self.add_metrics(page)
        page.add_section("Diagnosis")
        self.add_diagnoses(page)
        for note in results.notes:
            page.add_paragraph(f"Note: {note}", "note")
        if results.ranks:
            page.add_section("Ranks")
            self.add_figures(page, "ranks")
            add_rank_tables(page, results)
        if results.loads or results.traces:
            page.add_section("Latency and load")
            self.add_figures(page, "latency", "accepted", "distribution", "tail")
            for rows in (make_load_rows(results), results.traces):
                if rows:
                    page.add_table(rows, 200)
        if self._load and self._load.slowest_sources:
            page.add_section("Slowest sources")
            load_label = format_load_label(results, self._load)
            page.add_paragraph(f"At {load_label}, by throughput deficit and then by latency.")
            page.add_table(self._load.slowest_sources, 200)
        if results.links:
            page.add_section("Links")
            self.add_links(page)
        if results.series:
            page.add_section("Timeline")
            self.add_timeline(page)
        if results.collectives:
            page.add_section("Collectives")
            self.add_figures(page, "collectives")
            page.add_table(results.collectives)
        if results.flows:
            page.add_section("Flows")
            if len(results.flow_groups) > 1:
                self.add_figures(page, "slowdown", "completion")
                page.add_table(results.flow_groups, 20)
            self.add_figures(page, "flows")
            page.add_heading("The last to finish")
            flows = sorted(results.flows, key=lambda flow: (flow.finish_s is not None, -(flow.finish_s or 0)))
            page.add_table(flows, 20)
        self._add_other_tables(page)
        page.add_section("Configuration")
        self.add_configuration(page)

    def add_metrics(self, page: Page) -> None:
        results = self.results
        network, packet_counts = results.network, results.packets
        seeds = dict.fromkeys(
            str(settings.parameters["seed"]) for settings in results.configuration if "seed" in settings.parameters
        )
        page.add_metrics(
            {results.status.capitalize() + " at": format_time(results.simulated_time_ps)}
            | (
                {"Fidelity": "flow", "Endpoints": network.endpoints}
                if results.run.flow_level_ranks
                else {"Routers": network.routers, "Links": network.links, "Endpoints": network.endpoints}
                | {"Packets delivered": packet_counts.delivered}
            )
            | ({"Dropped": packet_counts.dropped} if packet_counts.dropped else {})
            | ({"Detoured": f"{packet_counts.detoured_share:.1%}"} if packet_counts.detoured else {})
            | {"Seed": ", ".join(seeds) or "none", "merlinpy": results.run.version}
        )

    def add_diagnoses(self, page: Page) -> None:
        for label, diagnosis in select_diagnoses(self.results):
            page.add_alert(label, diagnosis.text, diagnosis.limit == "none")
        if not self.results.diagnosis:
            page.add_paragraph("There is none, since the run measured no traffic through routers.")

    def add_figures(self, page: Page, *names: str) -> None:
        """Add the informative figures in `names` to `page`, in one row."""
        with page.open_group("row" if len(names) > 1 else ""):
            for name in filter(self._page_figures.__contains__, names):
                page.add_figure(name, self.figure(name), _CAPTIONS[name])

    def add_links(self, page: Page, is_brief: bool = False) -> None:
        results, load = self.results, self._load
        page.add_paragraph(
            f"Over the collection window of {format_load_label(results, load)}, from {format_time(load.start_ps)} to "
            f"{format_time(load.end_ps)}."
            if load and results.windows
            else "Over the whole run."
        )
        rows = [
            ({"from": link.src, "to": link.dst} if link.dst else {"link": link.src})
            | {"utilisation": f"{utilization:.1%}"}
            for link, utilization in find_busiest_links(results, load, _BUSIEST_LINK_COUNT)
        ]
        is_large = results.network.routers > _MATRIX_ROUTER_THRESHOLD and not is_brief
        with page.open_group("row"):
            self.add_figures(page, "network")
            if is_large:
                self.add_figures(page, "matrix")
            with page.open_group(""):
                page.add_heading("The busiest links")
                page.add_table(rows)
                if not is_brief and not is_large:
                    self.add_figures(page, "balance")
            if is_large:
                self.add_figures(page, "balance")

    def add_timeline(self, page: Page) -> None:
        self.add_figures(page, "timeline")
        results = self.results
        for rows in (results.controllers, results.link_events, results.cut_off):
            if rows:
                page.add_table(rows, 20)

    def _add_other_tables(self, page: Page) -> None:
        tables: dict[str, list[Any]] = {
            name: rows for name, rows in self.results.tables().items() if rows and name not in _DEDICATED_SECTIONS
        }
        for trace in self.results.packet_traces[:50]:
            tables[f"packet {trace.number} of endpoint {trace.source}, {trace.outcome}"] = trace.delays
        if tables:
            page.add_section("More results")
        for name, rows in tables.items():
            with page.open_details(name.replace("_", " ").capitalize()):
                page.add_table(rows, 200)

    def add_configuration(self, page: Page) -> None:
        results, run = self.results, self.results.run
        inputs = {name: value for name, value in run.input.items() if name != "options"} | run.input.get("options", {})
        engine = {"version": run.version, "engine": "compiled" if run.compiled else "uncompiled"}
        with page.open_group("cards"):
            page.add_settings("Run", inputs | engine | {"wall time": f"{run.build_seconds + run.run_seconds:.2f} s"})
            for settings in results.configuration:
                page.add_settings(f"{settings.part} \N{MULTIPLICATION SIGN} {settings.count:,}", settings.parameters)


def _subsample_items[T](items: list[T], max_count: int) -> list[T]:
    """Return at most `count` evenly spaced `items`, including the first and the last."""
    return (
        items if len(items) <= max_count else [items[i * (len(items) - 1) // (max_count - 1)] for i in range(max_count)]
    )
