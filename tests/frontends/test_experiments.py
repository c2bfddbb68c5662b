"""YAML experiments."""

from pathlib import Path

import networkx as nx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from networks import make_load, make_system, make_topo

import merlinpy
from merlinpy import ConfigError
from merlinpy.compiled import get_uncompiled_reason
from merlinpy.frontends.experiment import yaml_tree

TOPOLOGIES = Path(__file__).parents[2] / "topologies"

# The YAML equivalent of `make_system(make_topo())`.
RING = """\
format: 1
define:
  speed: &speed 8GB/s
  port: &port {link_bw: *speed, input_buf_size: 512B, output_buf_size: 512B}
topology:
  import_graph: graphs/ring.graphml
  link_latency: 10ns
  host_link_latency: 10ns
  router:
    <<: *port
    xbar_bw: *speed
    input_latency: 5ns
    output_latency: 5ns
    flit_size: 8B
    num_vns: 1
jobs:
  - type: OfferedLoadJob
    offered_load: 0.3
    link_bw: *speed
    message_size: 32B
    pattern: UniformTarget
    warmup_time: 300ns
    collect_time: 700ns
    network_interface: {type: SourceRoutingNIC, <<: *port, input_buf_size: 4kB}
"""


@pytest.fixture
def write_experiment(tmp_path):
    """Return a function that writes an experiment outside the working directory."""
    directory = tmp_path / "study"
    (directory / "graphs").mkdir(parents=True)
    nx.write_graphml(nx.cycle_graph(4), directory / "graphs" / "ring.graphml")

    def write_file(text=RING):
        (directory / "ring.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return directory / "ring.yaml"

    return write_file


def run_equivalent_script(path, link_latency="10ns", **attributes):
    topo = make_topo(path.parent / "graphs" / "ring.graphml", link_latency=link_latency)
    return make_system(topo, make_load(topo, **attributes)).run().loads


@pytest.mark.parametrize(
    "text",
    [
        RING,
        "\ufeff---\r\n" + RING.replace("\n", " # note\r\n") + "---\r\n",
        RING.encode("utf-16"),
        RING.replace("graphs/", "graphs\\").replace("0.3", "3e-1").replace("num_vns: 1", "num_vns: '1'"),
        RING.replace("  - type: OfferedLoadJob\n", ""),
        RING.replace("graphs/ring.graphml", "{graph: graphs/ring.graphml, endpoints: 1}"),
        RING.replace("graphs/ring.graphml", "[graphs/ring.graphml, 1]"),
        RING.replace("UniformTarget", "{type: merlin.targetgen.uniform}"),
        RING.replace("type: SourceRoutingNIC", "type: SourceRoutingNIC, use_reorderLinkControl: no"),
        RING.replace("type: SourceRoutingNIC", "type: EndpointNIC, addPlugin: sourceRoutingPlugin"),
        yaml.safe_dump(yaml.safe_load(RING), sort_keys=True),
    ],
    ids=range(11),
)
def test_experiment_matches_equivalent_script(write_experiment, text):
    assert merlinpy.run(write_experiment(text)).loads == run_equivalent_script(write_experiment())


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("format: 1", "format: 2", "line 1: format: .*reads format 1"),
        ("jobs:", "job:", "line 16: job: .*Did you mean 'jobs'"),
        ("  link_latency: 10ns", "  link_latency: 10", "line 7: topology.link_latency: .*not a time"),
        ("flit_size", "flit_sise", "line 14: topology.router.flit_sise: .*Did you mean 'flit_size'"),
        ("import_graph", "import_grahp", "line 6: topology.import_grahp: .*Did you mean 'import_graph'"),
        ("    flit_size: 8B\n", "", "line 9: topology.router: .*flit_size must be set"),
        ("  link_latency: 10ns\n", "", "line 5: topology: .*link_latency must be set"),
        ("&speed 8GB/s", "&speed fast", "line 3: topology.router.link_bw: .*not a bandwidth"),
        ("    num_vns: 1", "    num_vns: 1\n    flit_size: 4B", "line 16: topology.router.flit_size: .*twice.*line 14"),
        ("UniformTarget", "UniformTraget", "line 21: jobs.0.pattern: .*Did you mean 'UniformTarget'"),
        ("UniformTarget", "{shift: 1}", "line 21: jobs.0.pattern: .*'type'"),
        ("UniformTarget", "{type: MatrixTarget, file: no.csv}", "line 21: jobs.0.pattern.file: .*study.no.csv"),
        ("OfferedLoadJob", "LinkControl", "line 17: jobs.0.type: .*not a Job"),
        ("ring.graphml", "gone.graphml", "line 6: topology.import_graph: .*gone.graphml"),
        ("graphs/ring.graphml", "{file: a}", "line 6: .*import_graph takes graph, endpoints"),
        ("offered_load: 0.3", "size: 9", "line 17: jobs.0: .*needs 9 nodes"),
        ("    xbar_bw", "\txbar_bw", "line 11: .*not tabs"),
        ("link_latency: ", "link_latency:\xa0", "line 8: .*no-break space"),
        ("xbar_bw: *speed", "xbar_bw: *sped", "line 11: topology.router.xbar_bw: .*&sped"),
        ("&speed 8GB/s", "&speed [*speed]", "line 3: .*anchor"),
        ("jobs:", "---\njobs:", "line 17: a second document"),
        ("0.3", "!!python/object/apply:len [[1]]", "line 18: jobs.0.offered_load: .*not allowed"),
        ("offered_load", "__class__", "line 18: .*attribute's name"),
        ("offered_load: 0.3", "addParam: [_is_sealed, 0]", "line 18: .*cannot call addParam"),
        ("jobs:", "system: {run: }\njobs:", "line 16: system.run: .*cannot call run"),
        ("jobs:", "statistics: {exit: }\njobs:", "line 16: statistics.exit: "),
        ("jobs:", "statistics: {setStatisticOutputOptions: {filepath: a.py}}\njobs:", "ends in .csv"),
    ],
)
def test_error_reports_file_line_and_key(write_experiment, old_text, new_text, message):
    assert old_text in RING
    with pytest.raises(ConfigError, match=r"ring\.yaml, line") as error_info:
        merlinpy.run(write_experiment(RING.replace(old_text, new_text, 1)))
    assert error_info.match(message)


def make_alias_expansion(template):
    alias_lines = (f"a{i + 1}: &a{i + 1} " + template % ", ".join([f"*a{i}"] * 9) for i in range(12))
    return "\n".join(["a0: &a0 {x: 1}", *alias_lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_alias_expansion("[%s]"), "over 5,000 values"),
        (make_alias_expansion("{<<: [%s]}"), "over 5,000 values"),
        ("a: " + "[" * 100_000, "deeper than the limit|nesting depth"),
        ("a: " + "[" * 45 + "]" * 45, "deeper than the limit"),
        ("a0: &a0 1\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(50)), "deeper than the limit"),
        ("#" * 2**22 + "\n", "4 MiB"),
        ("", "is a mapping"),
        (b"format: 1\ndescription: \xe9t\xe9\n", "line 2: .*UTF-8"),
    ],
    ids=range(8),
)
def test_input_exceeding_limits_is_rejected(write_experiment, monkeypatch, text, message):
    monkeypatch.setattr(yaml_tree, "MAX_VALUES", 5000)
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(write_experiment(text))


_KEYS = [node.key for node in yaml_tree.expand_aliases(yaml_tree.parse_value(RING, "")).iterate_subtree() if node.key]
_KEYS += ["system", "statistics", "stop_at", "jobs.0.allocation", "jobs.0.size", "system.allocation_block_size"]
_KEYS += ["jobs.0.network_interface.plugins", "jobs.0.network_interface.routing_table", "topology.router.xbar_arb"]


@pytest.mark.parametrize("value", ["", "-1", "x", "true", "[]", "[[1], x]", "{a: 1}", "{type: hr_router}"])
def test_invalid_value_raises_only_config_error(write_experiment, value):
    rejected_count = 0
    for key in _KEYS:
        try:
            merlinpy.run(write_experiment(), overrides=[f"{key}={value}"], stop_at="20ns")
        except ConfigError as error:
            rejected_count += 1
            assert "ring.yaml" in str(error) or "--set" in str(error)
    assert rejected_count > len(_KEYS) / 3


def test_overrides_change_values_by_dotted_key(write_experiment):
    expected = run_equivalent_script(
        write_experiment(), "30ns", offered_load=[0.1], pattern=merlinpy.UniformTarget(min=1)
    )
    text_overrides = ["topology.link_latency=30ns", "jobs[0].offered_load=[0.1]", "jobs.pattern.min=1"]
    object_overrides = {
        "topology.link_latency": "30ns",
        "jobs.0.offered_load": 0.1,
        "jobs.pattern": merlinpy.UniformTarget(min=1),
    }
    assert merlinpy.run(write_experiment(), overrides=text_overrides).loads == expected
    assert merlinpy.run(write_experiment(), overrides=object_overrides).loads == expected


def convert_to_python(node):
    if isinstance(node.value, dict):
        return {key: convert_to_python(child) for key, child in node.value.items()}
    return [convert_to_python(item) for item in node.value] if isinstance(node.value, list) else node.value


@pytest.mark.parametrize(
    ("key", "expected"),
    [("a.x.y", [2, 2, 2]), ("b.x.y", [1, 2, 1]), ("c.x.y", [1, 1, 2])],
)
def test_override_is_equivalent_to_file_edit(key, expected):
    root = yaml_tree.parse_value("{a: &a {x: {y: 1, z: 0}}, b: *a, c: {<<: *a}}", "")
    yaml_tree.override_value(root, key, yaml_tree.build_tree(2, ""))
    assert [section["x"] for section in convert_to_python(yaml_tree.expand_aliases(root)).values()] == [
        {"y": expected_value, "z": 0} for expected_value in expected
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("topology.link_latncy=1ns", "--set topology.link_latncy=1ns: .*Did you mean 'link_latency'"),
        ("define.sped=1GB/s", "Did you mean 'speed'"),
        ("jobs.1.seed=1", "no item 1"),
        ("topology.import_graph.endpoints=2", "no mapping"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_invalid_override_is_rejected(write_experiment, override, message):
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(write_experiment(), overrides=[override])


def test_override_path_is_relative_to_the_working_directory(write_experiment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nx.write_graphml(nx.path_graph(3), "line.graphml")
    assert merlinpy.run(write_experiment(), overrides={"topology.import_graph": "line.graphml"}).network.routers == 3


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text("ab :#-'", max_size=4),
        lambda item_strategy: (
            st.lists(item_strategy, max_size=3) | st.dictionaries(st.text("ab", min_size=1), item_strategy, max_size=3)
        ),
    )
)
def test_yaml_tree_round_trips_dumped_data(data):
    aliased_data = [data, data]  # dumped with an alias
    assert (
        convert_to_python(yaml_tree.expand_aliases(yaml_tree.parse_value(yaml.safe_dump(aliased_data), "")))
        == aliased_data
    )


def test_scalars_are_parsed_without_yaml_1_1_coercions():
    parsed_values = convert_to_python(yaml_tree.parse_value("[010, 1:30, NO, 0x4, 1e3, '7']", ""))
    assert parsed_values == [10, "1:30", "NO", "0x4", 1000, "7"]


def test_custom_classes_and_methods_are_found_by_introspection(write_experiment):
    calls = []

    class RecordingTopology(merlinpy.topoAny, name="test.breakable"):
        def cut(self, a, b, at=None):
            calls.append((self.getNumNodes(), a, b, at))

        def watch(self, pattern: Unimported):  # noqa: F821
            calls.append(pattern.shift)

    topology_yaml = (
        "type: test.breakable\n  cut: [{a: 0, b: NO, at: 2us}, [1, 2]]\n  watch: {type: ShiftTarget, shift: 3}"
    )
    merlinpy.run(write_experiment(RING.replace("topology:", f"topology:\n  {topology_yaml}")))
    assert calls == [(4, 0, "NO", "2us"), (4, 1, 2, None), 3]


def test_several_jobs_with_statistics_and_stop_time(write_experiment):
    yaml_text = RING.replace("  - type:", "  - &job\n    type:") + (
        "    size: 2\n    allocation: [interval, 0, 2]\n"
        "  - {<<: *job, allocation: linear, offered_load: 0.1}\n"
        "stop_at: 800ns\n"
        "statistics:\n"
        "  setStatisticOutput: [sst.statOutputCSV, {filepath: stats.csv}]\n"
        "  enableStatisticsForComponentType:\n"
        "    - [merlin.linkcontrol, packet_latency, {type: sst.AccumulatorStatistic}]\n"
    )
    path = write_experiment(yaml_text)
    results = merlinpy.run(path)
    assert [(load.job, load.offered) for load in results.loads] == [(0, 0.3), (1, 0.1)]
    assert results.simulated_time_ps == 800_000
    assert results.packets.hops > 1.5 * results.packets.delivered  # each job's endpoints are 2 hops apart
    assert path.with_name("stats.csv").read_text().count("packet_latency") == 4


def test_set_option_overrides_values(write_experiment, run_command):
    process = run_command("run", write_experiment(), "--set", "jobs.offered_load=0.25", "--set", "stop_at=900ns")
    assert "0.25 " in process.stdout
    assert "900 ns" in process.stdout


@pytest.mark.skipif(bool(get_uncompiled_reason()), reason="too slow uncompiled")
@pytest.mark.parametrize(
    ("name", "overrides", "saturated"),
    [
        ("slimfly-uniform", [], [False, False, False]),
        ("slimfly-worst-case", [], [False, False]),
        ("slimfly-worst-case", ["topology.source_routing_algo=weighted"], [False, True]),
        ("slimfly-matrix", [], [False, True]),
        ("dragonfly-adversarial", [], [False, False]),
        ("dragonfly-adversarial", ["topology.algorithm=minimal"], [False, True]),
        ("torus-tornado", [], [False, False, True]),
    ],
)
def test_shipped_experiments_saturate_as_documented(name, overrides, saturated):
    results = merlinpy.run(TOPOLOGIES / f"{name}.yaml", overrides=overrides)
    assert [load.saturated for load in results.loads] == saturated


@pytest.mark.parametrize("path", sorted(TOPOLOGIES.glob("*.yaml")), ids=lambda path: path.stem)
def test_bundled_experiments_start_their_traffic(path):
    results = merlinpy.run(path, stop_at="1us")
    assert results.packets.delivered > 0 or (path.stem.startswith("llm") and results.ranks)


def test_shipped_trace_finish_time_matches_the_incast_bottleneck():
    (trace,) = merlinpy.run(TOPOLOGIES / "fattree-trace.yaml").traces
    assert (trace.messages, trace.delivered_messages, trace.delivered_bytes) == (14, 14, 7 * 36 * 1024)
    assert trace.finish_s == pytest.approx(5e-6 + 7 * 32 * 1024 * 8 / 100e9, rel=0.02)
