"""htsim's flags, files and flow lines, and agreement with the times that htsim_uec gave."""

import json
import re
from pathlib import Path
from statistics import mean

import pytest
from click.testing import CliRunner
from ethernet_networks import requires_compiled

import merlinpy
from merlinpy.cli._running import run_file
from merlinpy.cli.htsim import htsim
from merlinpy.frontends.sweeps.plan import SweepPlan

TOPOLOGIES = Path(__file__).parents[2] / "topologies"
TOPOLOGY_TEXT = (TOPOLOGIES / "leaf-spine.topo").read_text()


@pytest.fixture
def run_matrix(tmp_path):
    def run_flows(flows, flags="", triggers=(), node_count=16, topology=None, header=None):
        header = header or f"Nodes {node_count}\nConnections {len(flows)}\nTriggers {len(triggers)}"
        (tmp_path / "a.cm").write_text("\n".join([header, *flows, *triggers]))
        if topology:
            (tmp_path / "a.topo").write_text(topology)
        return merlinpy.run(tmp_path / "a.cm", [*flags.split(), *["-topo", str(tmp_path / "a.topo")] * bool(topology)])

    return run_flows


def list_times(results):
    return [(flow.finish_s - flow.start_s) * 1e6 for flow in results.flows]


def test_lone_flows_take_the_times_of_htsim(run_matrix, capsys):
    cases = [(1, 1000), (1, 50_000), (2, 1000), (2, 50_000), (4, 1000), (4, 50_000)]  # over 2, 4 and 6 links
    flows = [f"0->{dst} id {i} start {100 * i - 100}.9 size {size}" for i, (dst, size) in enumerate(cases, 1)]
    assert list_times(run_matrix(flows)) == pytest.approx([4.18, 8.409, 8.361, 13.083, 12.541, 17.757], abs=1e-3)
    lines = capsys.readouterr().out.splitlines()
    assert lines[2:4] == [
        "Flow Uec_0_1 flowId 2 uecSrc 1 starting at 100",
        "Flow Uec_0_1 flowId 2 uecSrc 1 finished at 108.409 total messages 1 total packets 13 RTS 0 total bytes 53118",
    ]
    assert "New: 42 Rtx: 0 RTS: 0 Bounced: 0 ACKs: 16 NACKs: 0 Pulls: 0 sleek_pkts: 0" in lines


INCAST = [f"{host}->0 id {host} start 0 size 300000" for host in range(1, 16)]
PERMUTATION = [f"{host}->{(host + 6) % 16} id {host + 1} start 0 size 600000" for host in range(16)]


@requires_compiled
@pytest.mark.parametrize(
    ("flows", "flags", "expected_mean", "expected_max"),  # htsim_uec's microseconds, averaged over ten seeds
    [
        (INCAST, "", 323.9, 399.7),
        (INCAST, "-receiver_cc_only", 361.3, 378.0),
        (INCAST, "-receiver_cc", 358.8, 379.7),
        (INCAST, "-disable_trim -sleek", 348.4, 405.2),
        (PERMUTATION, "", 70.8, 75.0),
        (PERMUTATION, "-load_balancing_algo reps -failed 2", 81.0, 114.8),
        (PERMUTATION, "-strat ecmp_rr", 74.6, 81.2),
    ],
)
def test_completion_times_are_close_to_those_of_htsim(run_matrix, flows, flags, expected_mean, expected_max):
    runs = [list_times(run_matrix(flows, f"{flags} -end 5000 -seed {seed}")) for seed in range(3)]
    assert mean(map(mean, runs)) == pytest.approx(expected_mean, rel=0.1)
    assert mean(map(max, runs)) == pytest.approx(expected_max, rel=0.2)


def test_each_tier_has_its_own_speed_and_latencies(run_matrix):
    rack_text, spine_text = TOPOLOGY_TEXT.split("Tier 1")
    rack_text = rack_text.replace("Radix_Up 4", "Radix_Up 2\nSwitch_Latency_ns 70")
    spine_text = "\nDownlink_speed_Gbps 200\nDownlink_Latency_ns 300\nRadix_Down 4\nSwitch_Latency_ns 11"
    results = run_matrix(["0->15 start 0 size 936"], topology=f"{rack_text}Tier 1{spine_text}")
    assert list_times(results) == pytest.approx([(2 * (2600 + 151) + (1000 + 64) * 2 * (0.08 + 0.04)) / 1000])


def test_triggers_start_flows_when_others_finish(run_matrix):
    flows = [
        "0->1 id 1 start 0 size 1000 send_done_trigger 1",
        "2->9 id 2 start 3 size 1000 send_done_trigger 1",
        "4->5 id 3 trigger 1 size 1000 send_done_trigger 2",
        "6->15 id 4 trigger 1 size 90000 send_done_trigger 2",
        "8->9 id 5 trigger 2 size 1000 send_done_trigger 3",
        "10->11 id 6 trigger 3 size 1000",
        "12->13 id 7 trigger 3 size 1000",
    ]
    triggers = ["trigger id 1 multishot", "trigger id 2 barrier count 2", "trigger id 3 oneshot"]
    flows = run_matrix(flows, triggers=triggers).flows
    assert [flow.start_s for flow in flows[2:]] == [flows[index].finish_s for index in (0, 1, 3, 4, 4)]


def test_unfinished_flows_are_reported(run_matrix):
    results = run_matrix(["0->1 id 4 start 0 size 1000", "2->3 id 9 start 0 size 1000000"], "-end 10")
    assert [flow.finish_s is None for flow in results.flows] == [False, True]
    assert "1 flow(s) had not finished at the end: 9." in results.notes


def test_command_reads_saved_files_and_writes_json(tmp_path):
    for name in ("incast.cm", "leaf-spine.topo"):
        text = (TOPOLOGIES / name).read_text().replace("300000", "9000").replace(" ", "\t").replace("\n", " \r\n")
        (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    arguments = ["-tm", tmp_path / "incast.cm", "-hop_latency", 1, "-topo", tmp_path / "leaf-spine.topo"]
    outcome = CliRunner().invoke(htsim, list(map(str, [*arguments, "--json", tmp_path / "out.json"])))
    assert outcome.exit_code == 0 and outcome.stdout.count("finished at") == 7
    *requests, reply = json.loads((tmp_path / "out.json").read_text())["flows"]
    assert reply["start_s"] == max(flow["finish_s"] for flow in requests) and reply["size_bytes"] == 50_000


FLOW = "0->1 id 1 start 0 size 1000"


def test_negative_seed_is_accepted_as_in_htsim(run_matrix):
    assert list_times(run_matrix([FLOW], "-seed -1")) == pytest.approx([4.18], abs=1e-3)


def test_run_does_not_overwrite_the_topology(tmp_path):
    topology_path = tmp_path / "a.topo"
    topology_path.write_text(TOPOLOGY_TEXT)
    with pytest.raises(merlinpy.ConfigError, match="would be overwritten"):
        run_file(str(TOPOLOGIES / "incast.cm"), ["-topo", str(topology_path)], {"json_path": str(topology_path)})


def test_topology_is_not_read_as_an_edge_list():
    with pytest.raises(merlinpy.ConfigError, match=r"merlinpy htsim -tm FILE\.cm -topo"):
        merlinpy.run(TOPOLOGIES / "leaf-spine.topo")


def test_sweep_passes_its_keys_as_flags():
    vary = {"paths": [1, 4], "sleek": [False, True]}
    plan = SweepPlan(str(TOPOLOGIES / "incast.cm"), ["-end", "50"], vary, {}, {"ecn": [2, 8], "Uet.rto": "1ms"}, 2)
    jobs = [plan.create_job(plan.get_parameters(curve, None, plan.seeds[1])) for curve in plan.curves]
    assert [" ".join(job.args) for job in jobs[::3]] == [
        "-end 50 -ecn 2 8 -paths 1 -seed 1",
        "-end 50 -ecn 2 8 -paths 4 -sleek -seed 1",
    ]
    assert jobs[0].overrides == {"Uet.rto": "1ms"}
    with pytest.raises(merlinpy.ConfigError, match="Did you mean '-paths'"):
        plan.create_job({"path": 2})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"header": "Nodes 16\nConnections 2"}, "a.cm: the header has Connections 2, and the file lists 1"),
        ({"header": "Nodes 16\nConnections 1\nTriggers 1"}, "Triggers 1, and the file lists 0"),
        ({"flows": ["0->16 start 0 size 5"]}, "line 4: the destination is '16'"),
        ({"flows": ["0->1 start 0 size 2e6"]}, "size is '2e6'"),
        ({"flows": ["0->1 size 5"]}, "either a start or a trigger"),
        ({"flows": ["0->1 start 0 size"]}, "with a value"),
        ({"flows": [FLOW, FLOW]}, "line 5: line 4 has the id 1 too"),
        ({"flows": [f"{FLOW} recv_done_trigger 1"]}, "-conn_reuse"),
        ({"flows": ["0->1 trigger 2 size 5"]}, "no line defines trigger 2"),
        (
            {"flows": ["0->1 trigger 1 size 5 send_done_trigger 1"], "triggers": ["trigger id 1 oneshot"]},
            "line 5: trigger 1 never fires for the flow of line 4",
        ),
        (
            {"flows": ["0->1 start 0 size 5 send_done_trigger 1"] * 2, "triggers": ["trigger id 1 oneshot"]},
            "activated too often",
        ),
        ({"node_count": 20}, "the next has 54"),
        ({"node_count": 8, "topology": TOPOLOGY_TEXT}, "has Nodes 16, and the connection matrix 8"),
        ({"topology": TOPOLOGY_TEXT.replace("Radix_Down 8", "Radix_Down 6")}, "the Radix_Down of tier 1 is 6"),
        ({"topology": TOPOLOGY_TEXT.replace("Radix_Up 4", "Radix_Up 2")}, "tier 0 has Oversubscribed 1"),
        ({"topology": TOPOLOGY_TEXT.replace("Bundle", "Bundel")}, "line 16: there is no key 'Bundel'"),
        ({"flags": "-pcie 1.1"}, "-pcie is not modelled"),
        ({"flags": "-queue_type aeolus"}, "-queue_type: 'aeolus' is not modelled"),
        ({"flags": "-path 4"}, "Did you mean '-paths'"),
        ({"flags": "-paths 48"}, "-paths: '48' is not a power of 2"),
        ({"flags": "-ecn 5"}, "-ecn: it must be followed by LOW HIGH"),
        ({"flags": "-q 10"}, "-ecn is 9 35 packets, and -q 10"),
    ],
)
def test_bad_input_is_refused_by_name(run_matrix, arguments, message):
    with pytest.raises(merlinpy.ConfigError, match=re.escape(message)):
        run_matrix(**{"flows": [FLOW], **arguments})
