"""Running scripts and systems, and their results."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import networkx as nx
import pytest
from networks import make_load, make_router, make_system, make_topo

import merlinpy as m
from merlinpy.compiled import get_uncompiled_reason

BUILD = "make_system(make_topo()).build()\n"


def test_json_has_the_documented_keys_and_matches_the_objects(run_command, write_script, tmp_path):
    process = run_command("run", write_script(BUILD), "--json", "out.json")
    assert process.returncode == 0 and process.stdout.endswith("Simulation is complete, simulated time: 1 us\n")
    assert "4 routers, 4 links, 4 endpoints" in process.stderr and "routers" not in process.stdout
    record = json.loads((tmp_path / "out.json").read_text())
    assert record | {"run": 0} == m.run(tmp_path / "case.py").to_dict() | {"run": 0}
    assert (record["format"], record["simulated_time_ps"]) == (1, 1_000_000)
    assert record["network"] == {"routers": 4, "links": 4, "endpoints": 4}
    assert record["flows"] == record["collectives"] == []
    packet_counts = record["packets"]
    assert (
        packet_counts["sent"]
        == packet_counts["delivered"] + packet_counts["dropped"] + packet_counts["in_flight"]
        < packet_counts["hops"]
    )
    [load_result] = record["loads"]
    assert {"offered", "accepted", "saturated"} <= set(load_result)
    assert 0 < load_result["latency_ns"]["p50"] <= load_result["latency_ns"]["p99"] <= load_result["latency_ns"]["max"]
    assert f"{load_result['latency_ns']['mean']:.6g} ns" in process.stdout
    assert len(record["links"]) == 8 and {"src", "dst", "utilization"} <= set(record["links"][0])


def test_bottleneck_limits_accepted_load_and_utilization():
    topo = make_topo(nx.Graph([("left", "right")]), 2)
    time_options = {"warmup_time": "1us", "collect_time": "2us", "drain_time": "3us"}
    job = make_load(topo, pattern=m.ShiftTarget(shift=2), offered_load=[0.25, 0.45, 0.8], **time_options)
    results = make_system(topo, job).run()
    assert [load_result.accepted for load_result in results.loads] == pytest.approx([0.25, 0.45, 0.5], rel=0.02)
    assert [load_result.saturated for load_result in results.loads] == [False, False, True]
    assert {(link.src, link.dst) for link in results.links} == {("left", "right"), ("right", "left")}
    assert results.links[0].utilization == pytest.approx((0.5 + 0.9 + 1) * 3 / 15, rel=0.02)


def test_percentiles_match_measured_latencies():
    latencies = []

    class Recording(m.OfferedLoadJob):
        def received(self, request):
            if self.now >= self.params.warmup_time:
                latencies.append((self.now - request.created) / 1000)
            super().received(request)

    topo = make_topo(nx.path_graph(5))
    [load_result] = make_system(topo, make_load(topo, Recording, offered_load=0.6)).run().loads
    latencies.sort()
    packet_count, actual_latency = len(latencies), load_result.latency_ns
    assert (load_result.packets, actual_latency.max, actual_latency.mean) == (
        packet_count,
        latencies[-1],
        pytest.approx(sum(latencies) / packet_count),
    )
    assert [actual_latency.p50, actual_latency.p99] == pytest.approx(
        [latencies[packet_count // 2], latencies[packet_count * 99 // 100]], rel=0.01
    )


def test_load_without_samples_has_null_latency(capsys):
    results = make_system(make_topo(link_latency="10us")).run()
    assert results.to_dict()["loads"][0]["latency_ns"] == dict.fromkeys(["mean", "p50", "p99", "max"])
    assert "0.30 0 s" in " ".join(capsys.readouterr().out.split())  # SST also prints a mean latency of 0 s


def test_detoured_packet_fraction():
    def measure_detours(algorithm):
        topo = make_topo(
            nx.complete_graph(5), 2, source_routing_algo=algorithm, router=make_router(oql_track_port=True)
        )
        job = make_load(topo, pattern=m.ShiftTarget(shift=2), offered_load=0.8)
        packet_counts = make_system(topo, job).run().packets
        return packet_counts.detoured_share, packet_counts.hops / packet_counts.sent

    assert measure_detours("weighted")[0] == 0
    detoured_fraction, mean_hops = measure_detours("UGAL")
    assert detoured_fraction > 0.2 and mean_hops == pytest.approx(1 + detoured_fraction, rel=0.15)


def test_rerun_uses_current_attributes():
    topo = make_topo(source_routing_algo="UGAL")
    system = make_system(topo)
    first_results = system.run()
    assert system.run() == first_results
    topo.link_latency = "50ns"
    assert system.run().loads[0].latency_ns.mean > first_results.loads[0].latency_ns.mean + 40
    topo.link_latency = "10ns"
    assert system.run("500ns").simulated_time_ps == 500_000
    assert system.run() == first_results


def test_change_after_build_raises():
    topo = make_topo()
    system = make_system(topo)
    system.build()
    first_results = system.run()
    topo.router.input_latency = "50ns"
    with pytest.raises(m.ConfigError, match="changed after"):
        system.run()
    system.build()
    assert system.run() != first_results


@pytest.mark.parametrize("method", ["run", "build"])
def test_invalid_system_runs_after_fix(method):
    topo = make_topo(host_link_latency=None)
    system = make_system(topo)
    with pytest.raises(m.ConfigError, match="host_link_latency must be set"):
        getattr(system, method)()
    topo.host_link_latency = "10ns"
    getattr(system, method)()
    assert system.run() == make_system(make_topo()).run()


@pytest.mark.parametrize("module", ["parts.py", "parts/__init__.py"])
def test_script_run_restores_interpreter_state(write_script, tmp_path, module):
    (tmp_path / "parts").mkdir()
    (tmp_path / module).write_text(f"from networks import *\n{BUILD}")
    script_path = write_script("import parts")
    initial_state = sys.argv[:], sys.path[:], sys.modules["__main__"]
    assert m.run(script_path) == m.run(script_path) == make_system(make_topo()).run()
    assert (sys.argv, sys.path, sys.modules["__main__"]) == initial_state
    assert not {"sst", "sst.merlin", "parts"} & set(sys.modules)


def test_script_can_run_multiple_systems(write_script, capsys):
    results = m.run(
        write_script("""
        topo = make_topo()
        for load in (0.1, 0.2):
            make_system(topo, make_load(topo, offered_load=load)).run()
    """)
    )
    assert results.loads[0].offered == 0.2 and capsys.readouterr().out.count("Simulation is complete") == 2


def test_system_built_after_explicit_run_is_executed(write_script):
    results = m.run(write_script("make_system(make_topo()).run()\nmake_system(make_topo(endpoints=2)).build()"))
    assert results.network.endpoints == 8


def test_script_receives_command_line_arguments(run_command, write_script):
    script_path = write_script("print(__name__, sys.argv[1:])\n" + BUILD)
    process = run_command(
        "run", script_path, "--model-options", "--size 'a b'", "--stop-at", "100ns", "--", "--load", "1"
    )
    assert process.stdout.startswith("__main__ ['--size', 'a b', '--load', '1']\n")
    assert process.stdout.endswith("simulated time: 100 ns\n")


@pytest.mark.parametrize("codec", ["utf-8-sig", "latin-1"])
def test_script_decoding_honors_bom_and_coding_declaration(write_script, codec, capsys):
    script_path = write_script("print('é')\n" + BUILD)
    header = "# coding: latin-1\n" if codec == "latin-1" else ""
    script_path.write_text(header + script_path.read_text("utf-8"), codec, newline="\r\n")
    assert m.run(script_path).status == "finished" and capsys.readouterr().out.startswith("é\n")


def test_graph_file_runs_with_defaults(run_command, tmp_path):
    nx.write_graphml(nx.path_graph("abc"), tmp_path / "line.graphml")
    options = ["--endpoints", 2, "--traffic", "shift", "--shift", 2, "--load", 0.1]
    process = run_command("run", "line.graphml", *options, "--json", "out.json")
    record = json.loads((tmp_path / "out.json").read_text())
    assert (process.returncode, record["network"]) == (0, {"routers": 3, "links": 2, "endpoints": 6})
    assert record["loads"][0]["accepted"] == pytest.approx(0.1, rel=0.02)


def test_version_reports_compilation_state(run_command, monkeypatch):
    assert ("(compiled)" in run_command("--version").stdout) == (not get_uncompiled_reason())
    monkeypatch.setenv("MERLINPY_UNCOMPILED", "1")
    assert "uncompiled, so runs will be slow: MERLINPY_UNCOMPILED is set" in run_command("--version").stdout


STATISTICS = (
    BUILD + "sst.setStatisticLoadLevel(1)\nsst.enableStatisticForComponentName('router0', 'send_packet_count', %r)\n"
)


def collect_packet_counts(write_script, capsys, **options):
    m.run(write_script(STATISTICS % options))
    lines = [line for line in capsys.readouterr().out.splitlines() if "router0.send_packet_count.port2" in line]
    return [int(line.split("Count.u64 = ")[1].split(";")[0]) for line in lines]


def test_periodic_and_windowed_statistics_sum_to_total(write_script, capsys):
    [total_count] = collect_packet_counts(write_script, capsys)
    cumulative_counts = collect_packet_counts(write_script, capsys, rate="300ns")
    period_counts = collect_packet_counts(write_script, capsys, rate="300ns", resetOnOutput=True)
    assert len(cumulative_counts) == 4 and cumulative_counts[-1] == sum(period_counts) == total_count > 0
    assert collect_packet_counts(write_script, capsys, startat="300ns", stopat="600ns") == [period_counts[1]]


def test_statistics_csv_escapes_names(write_script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output_code = "sst.setStatisticOutput('sst.statOutputCSV')\nsst.setStatisticLoadLevel(1)\n"
    m.run(write_script(f"sst.pushNamePrefix('=a,b')\n{BUILD}{output_code}sst.enableAllStatisticsForAllComponents()"))
    header, *rows = (tmp_path / "StatisticOutput.csv").read_text().splitlines()
    assert header.startswith("ComponentName, ") and rows and all(row.startswith("\"'=a,b.") for row in rows)


def test_progress_bar_is_written_only_to_tty(write_script, run_command):
    pty = pytest.importorskip("pty")
    script_path = write_script("topo = make_topo()\nmake_system(topo, make_load(topo, collect_time='3us')).build()")
    master_fd, slave_fd = pty.openpty()
    command_line = [sys.executable, "-m", "merlinpy", "run", script_path]
    with subprocess.Popen(
        command_line, stdout=subprocess.PIPE, stderr=slave_fd, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(slave_fd)
        terminal_output = b""
        with open(master_fd, "rb", buffering=0) as file, suppress(OSError):  # Linux reports EOF on a pty as EIO
            while chunk := file.read(4096):
                terminal_output += chunk
        stdout_text = process.stdout.read().decode()
    piped_process = run_command("run", script_path)
    assert b"Simulating" in terminal_output and b"Finished at" in terminal_output
    assert stdout_text == piped_process.stdout and "Simulating" not in piped_process.stderr


def test_outputs_of_an_earlier_run_are_replaced(run_command, write_script, tmp_path):
    script_path = write_script("topo = make_topo(); make_system(topo, make_load(topo)).build()")
    outputs = {"--json": "out.json", "--report": "out.html", "--plot": "out.svg", "--timeline": "trace.json"}
    for name in outputs.values():
        (tmp_path / name).write_text("old")
    process = run_command("run", script_path, "--stop-at", "10ns", *(word for item in outputs.items() for word in item))
    assert process.returncode == 0, process.stderr
    assert all((tmp_path / name).read_text() != "old" for name in outputs.values())
