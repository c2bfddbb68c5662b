"""The timeline is a valid trace, shows what the run did, and leaves its results unchanged."""

import io
import json
from collections import defaultdict

import networkx as nx
import pytest
from click.testing import CliRunner
from ethernet_networks import make_flow_job, make_network
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo

import merlinpy as m
from merlinpy.cli.run import run as run_command
from merlinpy.engine.timeline import Timeline


def parse_trace(text):
    """Return the events by group, after checking that the spans of each thread nest, as Perfetto requires."""
    events = json.loads(text)["traceEvents"]
    groups = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    open_ends, events_by_group = defaultdict(list), defaultdict(list)
    for event in events:
        if event["ph"] != "M":
            events_by_group[groups[event["pid"]]].append(event)
        if event["ph"] == "X":
            start, ends = round(event["ts"] * 1000), open_ends[event["tid"]]
            end = start + round(event["dur"] * 1000)
            while ends and ends[-1] <= start:
                ends.pop()
            assert start <= end <= (ends[-1] if ends else end)
            ends.append(end)
    return events_by_group


def run_with_timeline(system, path, **options):
    results = system.run(timeline=path, **options)
    assert results == system.run()
    return results, parse_trace(path.read_text("utf-8"))


def list_packets(events):
    return {event["name"]: event["args"] for event in events["packets"] if event["args"]}


@given(st.lists(st.tuples(st.integers(0, 20_000), st.integers(0, 9000)), max_size=20))
def test_overlapping_spans_get_separate_rows(intervals):
    timeline, file = Timeline(), io.StringIO()
    for start, duration in intervals:
        timeline.add_span("group", "track", '"name"', start, start + duration)
    timeline.write_json(file)
    assert len(parse_trace(file.getvalue())["group"]) == len(intervals)


def test_the_slowest_packets_are_found_without_naming_them(tmp_path):
    topo = make_topo(nx.cycle_graph(6))
    system = make_system(topo, make_load(topo, offered_load=0.8, arrivals="poisson"))
    results, events = run_with_timeline(system, tmp_path / "trace.json", timeline_packets="slowest:5")
    assert results.packets.sent > 1024  # so the selector has pruned its logs
    traces = system.run(trace_packets=[(src, index) for src in range(6) for index in range(300)]).packet_traces
    latencies = [
        trace.latency_ps if trace.outcome == "received" else results.simulated_time_ps - trace.delays[0].start_ps
        for trace in traces
        if trace.delays
    ]
    durations = [event["dur"] for event in events["packets"] if event["args"]]
    assert sorted(durations) == pytest.approx([latency / 1e6 for latency in sorted(latencies)[-5:]], abs=0.0011)
    assert max(event["args"]["bytes"] for event in events["queues"]) > 0


def test_the_sample_is_spread_over_the_run_and_control_events_are_shown(tmp_path):
    topo = make_topo(nx.cycle_graph(6))
    topo.fail_link(0, 1, at="400ns")
    system = make_system(topo)
    system.addController(m.DijkstraController(interval="200ns", install_delay="100ns"))
    _, events = run_with_timeline(system, tmp_path / "trace.json", timeline_packets="sample:60")
    start_times = [event["ts"] for event in events["packets"] if event["args"]]
    assert len(start_times) == 60 and 15 < sum(time < 0.5 for time in start_times) < 45
    instants = [(event["name"], event["ts"]) for event in events["control"] if event["ph"] == "i"]
    assert ("failed: 0 - 1", 0.4) in instants and ("install", 0.5) in instants
    system.start(timeline=tmp_path / "stepped.json", timeline_packets="sample:60").run_until("333ns").finish()
    assert (tmp_path / "stepped.json").read_text() == (tmp_path / "trace.json").read_text()


def test_ethernet_flows_and_frames_are_shown(tmp_path):
    topo = make_network(nx.path_graph(3), latency="100ns")
    job = make_flow_job(topo, "8Gb/s")
    for src in (0, 1):
        job.addFlow(src, 2, size="10kB", start="1us", transport=m.Tcp())
    results, events = run_with_timeline(make_system(topo, job), tmp_path / "trace.json")
    finish_times = {event["name"]: event["ts"] + event["dur"] for event in events["flows"]}
    assert finish_times == pytest.approx({f"flow {flow.id}": flow.finish_s * 1e6 for flow in results.flows}, abs=0.001)
    assert list_packets(events)["packet 0:0"]["routers"] == ["0", "1", "2"]
    assert len(list_packets(events)) == sum(flow.delivered_packets for flow in results.flows)


def test_a_stalled_collective_still_has_a_timeline(tmp_path):
    topo = make_topo()
    topo.fail_link(0, 1, at="50ns")
    job = m.CollectiveJob(0, 4, network_interface=configure_nic(m.SourceRoutingNIC(topo)), packet_size="128B")
    job.addCollective("allreduce", size="4kB", algorithm="ring")
    with pytest.raises(m.StallError):
        make_system(topo, job).run(timeline=tmp_path / "trace.json")
    events = parse_trace((tmp_path / "trace.json").read_text())
    assert [(event["name"], event["args"]["finish_s"]) for event in events["collectives"]] == [("allreduce", None)]
    assert any(packet["outcome"].startswith("dropped") for packet in list_packets(events).values())


def test_the_command_writes_a_timeline(write_script, tmp_path):
    path = write_script("make_system(make_topo()).build()")
    arguments = [str(path), "--timeline", str(tmp_path / "trace.json"), "--timeline-packets", "sample:3"]
    assert CliRunner().invoke(run_command, arguments).exit_code == 0
    assert len(list_packets(parse_trace((tmp_path / "trace.json").read_text()))) == 3
    assert "would be overwritten" in str(
        CliRunner().invoke(run_command, [str(path), "--timeline", str(path)]).exception
    )


@pytest.mark.parametrize("packets", ["fastest:3", "sample", "sample:-1", "slowest:1000000"])
def test_an_invalid_packet_selection_keeps_the_file(packets, tmp_path):
    path = tmp_path / "trace.json"
    path.write_text("earlier")
    with pytest.raises(m.ConfigError, match="sample:COUNT or slowest:COUNT"):
        make_system(make_topo()).run(timeline=path, timeline_packets=packets)
    assert path.read_text() == "earlier"
