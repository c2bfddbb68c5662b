"""NIC plug-in behaviour, component lookup by name, and `merlinpy info`."""

import re
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo
from probes import Packet, Probe, deliver_packets

import merlinpy as m
from merlinpy import convert, testing
from merlinpy.engine import registry
from merlinpy.tools.reference.entries import describe_unit, list_entries
from merlinpy.tools.reference.render import format_markdown


def make_nic(topo, *plugins, **attributes):
    nic = configure_nic(m.SourceRoutingNIC(topo), **attributes)
    for plugin in plugins:
        nic.addPlugin(plugin)
    return nic


class PacingPlugin(m.NICplugin):
    """Limits traffic to endpoint 1 to one packet per 100 ns."""

    def prepare(self):
        self.next_send_time, self.sent_counts = 0, Counter()

    def process_outgoing(self, request, vn):
        if request.dest == 1 and self.now < self.next_send_time:
            self.resume(vn, self.next_send_time - self.now)
            return None
        return request

    def packet_sent(self, request, vn):
        self.sent_counts[request.dest] += 1
        if request.dest == 1:
            self.next_send_time = self.now + 100_000


class AcknowledgingPlugin(m.NICplugin):
    def prepare(self):
        self.acks = []

    def process_incoming(self, request, vn):
        for copy_index in range(3):  # three packets exceed the NIC's output buffer
            self.send_control(m.Request(request.src, request.dest, 256, (request.payload, copy_index)), vn)
        return request

    def control_received(self, request, vn):
        self.acks.append(request.payload)


def test_rejected_packet_is_sent_after_resume():
    topo = make_topo()
    arrival_times = [
        arrival.time for arrival in deliver_packets(topo, [Packet(0, 1)] * 3, make_nic(topo, PacingPlugin))
    ]
    assert [arrival_time - arrival_times[0] for arrival_time in arrival_times] == [0, 100_000, 200_000]


def test_rejections_do_not_bias_the_traffic_pattern():
    topo, plugin = make_topo(), PacingPlugin()
    make_system(topo, make_load(topo, network_interface=make_nic(topo, plugin), collect_time="5us")).run()
    sent_counts = plugin.instances[0].sent_counts
    assert sent_counts[1] / sent_counts.total() == pytest.approx(1 / 3, abs=0.1)


def test_control_packets_reach_their_plugin_when_job_does_not_receive():
    topo, first_plugin, second_plugin = make_topo(), AcknowledgingPlugin(), AcknowledgingPlugin()
    packets = [Packet(0, 2), Packet(2, 0)] * 10
    make_system(
        topo, Probe(4, packets, make_nic(topo, first_plugin, second_plugin, output_buf_size="32B"), receive_delay=None)
    ).run()
    for plugin in (first_plugin, second_plugin):
        assert sorted(plugin.instances[0].acks) == list(product(range(0, 20, 2), range(3)))


@given(st.lists(st.sampled_from([PacingPlugin, AcknowledgingPlugin, None]), min_size=1, max_size=3), st.integers(0, 99))
def test_random_plugin_stack_delivers_every_packet(layers, seed):
    topo = make_topo()
    nic = m.LinkControl()
    for plugin in layers:
        nic = m.EndpointNIC(network_interface=nic) if plugin else m.ReorderLinkControl(nic)
        if plugin:
            nic.addPlugin(plugin)
    packets = [Packet(i * seed % 4, (i + seed // 4) % 4, 1 + i) for i in range(8)]
    arrivals = deliver_packets(topo, packets, configure_nic(nic, output_buf_size="32B"))
    assert [arrival.index for arrival in arrivals] == list(range(8))


def test_control_packet_requires_control_received_override():
    class SendOnlyPlugin(m.NICplugin):
        def setup(self):
            self.send_control(m.Request(0, self.nic.endpoint_id(), 8), 0)

    with pytest.raises(testing.CheckFailed, match="must override control_received"):
        testing.check(SendOnlyPlugin)


PLUGIN_MODULE = """
import merlinpy as m

class Ring(m.topoAny, name="lab.ring"): pass
class Router(m.hr_router, name="lab.router"): pass
class Arbiter(m.LruArbiter, name="lab.arbiter"): pass
class Nic(m.SourceRoutingNIC, name="lab.nic"): pass
class Plugin(m.NICplugin, name="lab.plugin"): pass
class Selector(m.RandomWeighted, name="lab.selector"): pass
class Pattern(m.UniformTarget, name="lab.pattern"): pass
class Load(m.OfferedLoadJob, name="lab.load"): pass
class Control(m.Controller, name="lab.control"): pass
"""
CLASSES = ["Ring", "Router", "Arbiter", "Nic", "Plugin", "Selector", "Pattern", "Load", "Control"]


@pytest.fixture
def install_entry_points(tmp_path, monkeypatch):
    """Return a function that installs a package's entry points, {name: target}, and the module `lab`."""
    (tmp_path / "lab.py").write_text(PLUGIN_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    list_entries()  # registers all built-in classes before the registry is copied
    monkeypatch.setattr(registry, "_classes", registry.get_registered_classes())

    def install_package(package, entry_points):
        directory = tmp_path / f"{package}-1.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        lines = "".join(f"{name} = {target}\n" for name, target in entry_points.items())
        (directory / "entry_points.txt").write_text(f"[merlinpy.components]\n{lines}")

    yield install_package
    sys.modules.pop("lab", None)


def test_slots_accept_registered_names_in_script(install_entry_points):
    install_entry_points("lab", {f"lab.{name.lower()}": f"lab:{name}" for name in CLASSES})
    assert "lab" not in sys.modules
    topo = make_topo(cls=m.component_class("lab.ring"))
    topo.router.xbar_arb = "lab.arbiter"
    nic = configure_nic(m.component_class("lab.nic")(topo, path_selection_algorithm="lab.selector"))
    nic.addPlugin("lab.plugin")
    system = make_system(
        topo, make_load(topo, m.component_class("lab.load"), network_interface=nic, pattern="lab.pattern")
    )
    system.addController("lab.control")
    assert system.run().loads == make_system(make_topo()).run().loads


def test_slots_accept_registered_names_in_yaml(install_entry_points, tmp_path):
    install_entry_points("lab", {f"lab.{name.lower()}": f"lab:{name}" for name in CLASSES})
    (tmp_path / "case.yaml").write_text("""
        format: 1
        define: {port: &port {link_bw: 8GB/s, input_buf_size: 1kB, output_buf_size: 1kB}}
        topology:
          {type: lab.ring, import_graph: ring.graphml, link_latency: 9ns, host_link_latency: 9ns,
           router: {type: lab.router, <<: *port, xbar_bw: 8GB/s, flit_size: 8B, xbar_arb: lab.arbiter}}
        system: {addController: lab.control}
        jobs:
          - {type: lab.load, pattern: lab.pattern, offered_load: 0.1, link_bw: 8GB/s, warmup_time: 1ns,
             collect_time: 200ns, network_interface:
               {type: lab.nic, <<: *port, addPlugin: lab.plugin, path_selection_algorithm: lab.selector}}
    """)
    nx.write_graphml(nx.cycle_graph(4), tmp_path / "ring.graphml")
    results = m.run(tmp_path / "case.yaml")
    assert results.packets.delivered and len(results.controllers) == 1


def test_invalid_entry_point_is_reported_and_isolated(install_entry_points):
    install_entry_points(
        "one", {"gone": "nowhere:Thing", "plain": "os:getcwd", "both": "lab:Ring", "alias": "lab:Plugin"}
    )
    install_entry_points("two", {"both": "lab:Nic"})
    for name, message in {
        "gone": "the package one offers 'gone' as nowhere:Thing, which cannot be imported: ModuleNotFoundError",
        "plain": "no subclass",
        "both": "the packages one and two each offer",
        "alais": "Did you mean 'alias'",
    }.items():
        with pytest.raises(m.ConfigError, match=message):
            m.component_class(name)
    assert len(registry.load_all_installed()) == 3
    assert type(m.EndpointNIC().addPlugin("alias")).__name__ == "Plugin"


def test_reference_page_matches_generated_markdown():
    page_text = (Path(__file__).parents[2] / "docs/components.md").read_text(encoding="utf-8")
    generated_page = format_markdown([entry for entry in list_entries() if entry.is_built_in], preface=True) + "\n"
    assert page_text == generated_page, "run: python -m merlinpy.tools.reference"


def test_reference_page_names_shared_parameters_instead_of_repeating_them():
    markdown = format_markdown([entry for entry in list_entries() if entry.cls in (m.Cubic, m.Reno)], preface=False)
    assert markdown.count("| `initial_window` |") == 1
    assert re.search(r"\*\*Reno\*\*.* As Cubic: `initial_window`, `max_window`, `initial_ssthresh`\.", markdown)


def test_every_registered_name_is_listed():
    listed_names = {name for entry in list_entries() for name in entry.names}
    assert {name for name in registry.get_registered_classes() if name.startswith("merlin.")} <= listed_names


def test_plugin_documentation_is_generated_from_declarations():
    class Shaper(m.NICplugin, name="test.shaper"):
        """Keeps a | b <small>."""

        STATISTICS = {"held": m.Statistic("packets", "Packets held.")}  # noqa: RUF012

        @m.declare
        class Params(m.Params):
            gap: int = m.param(convert.positive(convert.picoseconds), "Between `packets`.", "5ns")

    markdown = format_markdown([entry for entry in list_entries() if entry.cls is Shaper], preface=False)
    assert r"Keeps a \| b \<small\>." in markdown
    assert "| `gap` | time | 5ns | Between `packets`. |" in markdown
    assert "| `held` | packets | (statistic) | Packets held. |" in markdown
    assert describe_unit(convert.several(convert.one_of("a", "b"))) == "one of a, b, or a list"
    assert describe_unit(convert.positive(convert.integer())) == "integer"


def test_info_command_lists_and_describes_components(run_command):
    list_output = run_command("info").stdout
    assert (
        "[bandwidth; required]" in list_output and "xbar_stalls" in list_output and "DijkstraController" in list_output
    )
    detail_output = run_command("info", "merlin.hr_router").stdout
    assert (
        "topo.router" in detail_output
        and re.search("xbar_arb +Arbiter", detail_output)
        and "LinkControl" not in detail_output
    )
    misspelled_process = run_command("info", "hr_ruter")
    assert misspelled_process.returncode == 2 and "Did you mean 'hr_router'" in misspelled_process.stderr


def test_parameter_without_declare_is_rejected():
    with pytest.raises(m.ConfigError, match="needs @declare above it, for its parameter 'depth'"):

        class UndeclaredRouter(m.hr_router):
            class Params(m.hr_router.Params):
                depth: int = m.param(int, "Of the queue.", 1)

        UndeclaredRouter(depth=2)
