"""Reports, figures, result tables and deserialized results."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo

import merlinpy as m
from merlinpy.api.script import session
from merlinpy.engine.io.table import Table
from merlinpy.report import RunReport
from merlinpy.report.base import prepare_outputs
from merlinpy.report.results.model import LinkUtilization, RouterInfo
from merlinpy.report.sweep import SweepReport
from merlinpy.traffic.histogram import Histogram

GRAPH = Path(__file__).parents[2] / "graphs/torus-16.graphml"
SHORT_RUN_OPTIONS = ("--warmup-time", "300ns", "--collect-time", "500ns")
NAMES = ["<script>alert(1)</script>", r"$\oops{$", '"&amp;</svg><img src=x>', "_東京"]


class ParsedPage(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)
        self.figures = [attributes["data-figure"] for tag, attributes in self.tags if tag == "figure"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def results():
    """Return results with special characters in names, two loads, a controller, a failure, a collective and a trace."""
    with session.enter_session(session.Session()):
        topo = make_topo(nx.cycle_graph(NAMES), 2)
        topo.fail_link(NAMES[0], NAMES[1], at="2700ns")
        topo.router.enableStatistics(["send_packet_count"])
        collective_job = m.CollectiveJob(
            1, 2, network_interface=configure_nic(m.SourceRoutingNIC(topo)), packet_size="64B"
        )
        collective_job.addCollective("allreduce", size="1kB", algorithm="ring")
        system = make_system(topo, make_load(topo, size=6, offered_load=[0.2, 0.9], seed=77), collective_job)
        system.addController(m.DijkstraController(interval="500ns"))
        return system.run(trace_packets=["0:3"])


@pytest.fixture(scope="module")
def page(results):
    return RunReport(results, NAMES[0]).render_html()


def make_sweep_rows(loads=(0.1, 0.5)):
    return [
        {"routing": name, "offered": load, "accepted": load, "accepted_ci": 0.01, "latency_mean_ns": 900 * load + index}
        | {"latency_mean_ns_ci": 5, "saturated": load > 0.4}
        for index, name in enumerate(NAMES)
        for load in loads
    ]


def test_report_has_every_section(page):
    parsed_page = ParsedPage(page)
    assert parsed_page.figures[:4] == ["latency", "accepted", "distribution", "tail"]
    assert parsed_page.figures[4:] == ["network", "balance", "timeline"]  # one collective has only a table
    expected_texts = {"The busiest links", "Slowest sources", "xbar_bw", "77", m.__version__, "DijkstraController"}
    assert expected_texts <= set(parsed_page.texts)


def test_names_are_escaped_and_no_resource_is_fetched(page):
    parsed_page = ParsedPage(page)
    assert set(NAMES) <= set(parsed_page.texts)
    assert not {"script", "img"} & {tag for tag, _ in parsed_page.tags}
    resource_urls = [
        value
        for _, attributes in parsed_page.tags
        for name, value in attributes.items()
        if name.endswith(("href", "src"))
    ]
    assert resource_urls and all(resource_url.startswith(("#", "data:")) for resource_url in resource_urls)


def test_report_in_a_browser(page, tmp_path):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser_path:
        pytest.skip("needs chromium")
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    # The report forbids scripts, so a wrapper page measures the rendered figures.
    (tmp_path / "probe.html").write_text(
        """<meta charset="utf-8"><iframe src="report.html" width="1200" height="900" onload="
        const sizes = [...this.contentDocument.querySelectorAll('figure')].map(figure => {
            const svg = figure.querySelector('svg'), box = svg.getBoundingClientRect();
            return [figure.dataset.figure, box.width, box.height, svg.getBBox().width];
        });
        console.log('drawn ' + JSON.stringify(sizes) + ' end')"></iframe>"""
    )
    browser_flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    )
    browser_flags += " --disable-component-update --allow-file-access-from-files --enable-logging=stderr --dump-dom"
    command_line = [browser_path, *browser_flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command_line.append((tmp_path / "probe.html").as_uri())
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command_line.append("--no-sandbox")
    browser_log = subprocess.run(command_line, capture_output=True, text=True, timeout=200, check=True).stderr
    (message,) = [
        log_line for log_line in browser_log.splitlines() if ":CONSOLE" in log_line
    ]  # only the wrapper's message, no error
    figure_sizes = json.loads(re.search("drawn (.*) end", message)[1])
    assert [name for name, *_ in figure_sizes] == ParsedPage(page).figures
    assert all(min(sizes) > 60 for _, *sizes in figure_sizes)


def test_report_size_is_bounded_for_large_networks(results):
    large_results = m.Results.from_dict(
        results.to_dict() | {"windows": [], "series": [], "collectives": [], "loads": []}
    )
    large_results.network.routers = router_count = 4000
    large_results.routers = [RouterInfo(f"r{index}", 1, {}) for index in range(router_count)]
    large_results.links = [
        LinkUtilization(f"r{index}", f"r{(index + step) % router_count}", index * step % 97 / 100, 1)
        for index in range(router_count)
        for step in (1, -1, 63, -63, 1500, -1500)
    ]
    page = RunReport(large_results).render_html()
    assert {"network", "matrix"} <= set(ParsedPage(page).figures) and len(page) < 1_500_000


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(("extension", "signature"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_figures_are_saved(results, tmp_path, extension, signature):
    results.save(tmp_path / f"a.{extension}", "network")
    image_bytes = (tmp_path / f"a.{extension}").read_bytes()
    assert image_bytes.startswith(signature) and b"/Type3" not in image_bytes


def test_figure_plots_the_result_values(results):
    lines = [list(map(tuple, line.get_xydata())) for line in results.figure().axes[0].lines]
    assert [(load.offered, load.latency_ns.mean) for load in results.loads] in lines
    with pytest.raises(m.ConfigError, match="no figure 'flows'"):
        results.figure("flows")


def test_run_command_writes_report_and_plots(run_command, tmp_path):
    plot_arguments = ("--plot", "main.svg", "--plot", "network=n.png")
    process = run_command(
        "run", GRAPH, *SHORT_RUN_OPTIONS, "--seed", "5", "--report", "r.html", "--json", "r.json", *plot_arguments
    )
    assert process.returncode == 0 and "Nothing in the network limits the run" in process.stderr
    assert sorted(os.listdir(tmp_path)) == ["main.svg", "n.png", "r.html", "r.json"]
    assert m.load_results(tmp_path / "r.json").run.input["options"]["seed"] == "5"
    assert "torus-16.graphml" in ParsedPage((tmp_path / "r.html").read_text(encoding="utf-8")).texts


def test_invalid_report_path_is_rejected_before_the_run(run_command, write_script, tmp_path):
    process = run_command("run", write_script("print('ran')"), "--report", "missing/r.html")
    assert (process.returncode, process.stdout) == (2, "") and "cannot write missing/r.html" in process.stderr


@pytest.mark.parametrize(
    ("report", "plots", "message"),
    [
        (".", [], "cannot write"),
        ("", [], "cannot write"),
        ("in.py", [], "overwritten"),
        ("r.pdf", [], "--plot"),
        ("r.html", ["a.jpg"], "End its name"),
        (None, ["netwrok=a.svg"], "Did you mean 'network'"),
        (None, ["a.svg", "tail=a.svg"], "overwritten"),
    ],
)
def test_invalid_output_paths_are_refused(report, plots, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(m.ConfigError, match=message), prepare_outputs(report, plots, ["in.py"]):
        pass
    assert not os.listdir()


def test_run_without_report_does_not_import_matplotlib(run_command):
    program_text = (
        "import sys; from merlinpy.cli import main\n"
        "try: main()\n"
        "finally: assert not {'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", program_text, "run", GRAPH, *SHORT_RUN_OPTIONS], check=True, capture_output=True
    )


def test_sweep_report_has_figures_and_escapes_text(results):
    rows = [*make_sweep_rows(), {"routing": "broken", "offered": 0.1, "error": "no <such> routing"}]
    saturation_rows = [{"routing": name, "saturation_load": 0.4} for name in NAMES]
    report = SweepReport(rows, ["routing"], {NAMES[2]: results}, saturation_rows, {"seeds": [1, 2]})
    parsed_page = ParsedPage(report.render_html())
    assert parsed_page.figures[:3] == ["latency", "accepted", "saturation"] and "timeline" in parsed_page.figures
    assert {"no <such> routing", "[1, 2]"} <= set(parsed_page.texts)
    assert not {"script", "img"} & {tag for tag, _ in parsed_page.tags}


def test_equal_curves_are_drawn_once_under_both_names():
    rows = [row | {"routing": name} for name in ("minimal", "ecmp") for row in make_sweep_rows()[:2]]
    legend = SweepReport(rows, ["routing"]).figure().axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["minimal = ecmp", "saturated"]


def test_with_one_load_the_varied_parameter_is_the_axis():
    axes = SweepReport(make_sweep_rows([0.1]), ["routing"]).figure().axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()][1::2] == NAMES[1::2]


def test_results_round_trip_through_json_and_pickle(results, tmp_path):
    results.save(tmp_path / "r.json")
    for loaded_results in (m.load_results(tmp_path / "r.json"), pickle.loads(pickle.dumps(results))):
        assert (
            loaded_results == results
            and loaded_results.to_json() == results.to_json()
            and repr(loaded_results) == repr(results)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "format 2"), ({"loads": [{"job": 0}]}, "loads lacks offered"), ({"links": 3}, "links should be")],
)
def test_invalid_results_are_rejected(results, change, message):
    with pytest.raises(m.ConfigError, match=message):
        m.Results.from_dict(results.to_dict() | change)


def test_tables_convert_to_pandas(results):
    pytest.importorskip("pandas")
    assert list(results.to_pandas()["latency_ns_p99"]) == [load.latency_ns.p99 for load in results.loads]
    for name, table in results.tables().items():
        assert len(results.to_pandas(name)) == len(table)
    assert list(results.links.to_pandas().columns) == ["src", "dst", "utilization", "packets"]


def test_to_pandas_reports_missing_pandas(results, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(m.MerlinError, match="needs the extra pandas"):
        results.to_pandas()


def test_results_and_tables_render_as_html(results):
    assert "p99 (ns)" in ParsedPage(results._repr_html_()).texts
    assert "20 of 1,000 rows." in ParsedPage(Table({"n": index} for index in range(1000))._repr_html_()).texts


@given(st.text(min_size=1))
def test_table_escapes_any_name(name):
    assert ParsedPage(Table([{name: name}])._repr_html_()).texts.count(name) >= 2


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=50))
def test_percentiles(values):
    histogram = Histogram()
    for value in values:
        histogram.add(value)
    minimum, median, maximum = histogram.get_percentiles([0.0, 0.5, 1.0])
    assert (minimum, maximum) == (min(values), max(values))
    assert median == pytest.approx(sorted(values)[(len(values) - 1) // 2], rel=0.001)
