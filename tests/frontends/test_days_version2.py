"""Days 2.0's configs: version detection, collectives, computations, rail fabrics and templates."""

from pathlib import Path

import pytest
from days_configs import format_config, make_flow, make_traffic, run_config
from hypothesis import given, settings
from hypothesis import strategies as st

import merlinpy
from merlinpy import ConfigError

BANDWIDTH = 100e9
SWITCH = {"port_rate": BANDWIDTH, "capacity": 1000}
ROCE = {"retransmit_timeout_ns": 0, "congestion_control": "none"}
STAR = [(host, 4) for host in range(4)]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_collective(kind, size=400_000, rank_count=4, **keys):
    traffic = make_traffic(size, packet=4000, roce=ROCE)
    return {"collective_type": kind, "flow_type": "RoCE", "flow_count": rank_count, "traffic": traffic} | {
        "sources": list(range(rank_count)),
        **keys,
    }


def run_star(**config):
    return run_config(switch=SWITCH, edges=STAR, csv_logging=False, **config)


def run_rail_fabric(gpus=4, gpus_per_server=2, **config):
    fabric = {"gpus": gpus, "gpus_per_server": gpus_per_server, "nics_per_asw": 2, "psws": 1, "gpu_type": "H100"}
    fabric |= {"nic_rate_bps": 10**11, "uplink_rate_bps": 4 * 10**11, "nvlink_rate_bps": 24 * 10**11}
    fabric |= {"link_delay_ns": 500, "nvlink_delay_ns": 25}
    topology = {"category": "SpectrumX", "spectrum_x": fabric}
    return run_config(switch={"port_rate": None, "capacity": 10_000}, topology=topology, csv_logging=False, **config)


def test_config_whose_classes_depend_on_version_needs_days_version():
    switch = {"discipline": "SP", "priorities": [1, 2], "port_rate": 8000}
    flows = [make_flow(1, 2, gap=0.01), make_flow(0, 2, gap=0.01, size=4000)]
    Path("case.toml").write_text(format_config(switch, [(0, 3), (1, 3), (3, 2)], flow=flows, duration=60))
    with pytest.raises(ConfigError, match=r"flow entry 2 has the id 0 in Days 2.0.*--days-version"):
        merlinpy.run("case.toml")
    sources = {version: merlinpy.run("case.toml", days_version=version).flows[0].src for version in (1, 2)}
    assert sources == {1: 1, 2: 0}


def test_keys_of_both_versions_are_refused():
    with pytest.raises(ConfigError, match=r"is of Days 2.0, and switch.drop=RED of earlier"):
        run_config(switch={"drop": "RED"}, collective=[make_collective("AllGather", rank_count=2)])


@pytest.mark.parametrize(
    ("kind", "sent_fraction"),
    [
        ("RingAllReduce", 1.5),
        ("RecursiveAllReduce", 1.5),
        ("ReduceScatter", 0.75),
        ("RecursiveReduceScatter", 0.75),
        ("AllGather", 0.75),
        ("RecursiveAllGather", 0.75),
        ("AllToAll", 0.75),
    ],
)
def test_collective_is_close_to_bandwidth_bound(kind, sent_fraction):
    (collective,) = run_star(collective=[make_collective(kind)]).collectives
    assert 1 <= collective.finish_s / (sent_fraction * 400_000 * 8 / BANDWIDTH) < 1.25


@pytest.mark.parametrize(
    ("kind", "keys", "total_bytes"),
    [
        ("TreeAllReduce", {}, 6 * 400_000),
        ("HierarchicalAllReduce", {"dimensions": [2, 2]}, 6 * 400_000),
        ("Broadcast", {"root_rank": 1}, 3 * 400_000),
        ("SendRecv", {"rank_count": 2}, 400_000),
    ],
)
def test_collective_sends_expected_bytes(kind, keys, total_bytes):
    results = run_star(collective=[make_collective(kind, **keys)])
    assert sum(flow.delivered_bytes for flow in results.flows) == total_bytes
    assert results.collectives[0].finish_s is not None


@settings(max_examples=10)
@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_computations_shift_dependent_collective(first_ns, last_ns):
    collective = make_collective("AllGather", 8000, name="gather")
    duration_ns = round(run_star(collective=[collective]).collectives[0].finish_s * 1e9)
    computations = [
        {"name": "first", "hosts": [0, 1, 2, 3], "duration_ns": first_ns},
        {"name": "last", "hosts": [0, 1, 2, 3], "duration_ns": last_ns, "after": "gather"},
    ]
    results = run_star(collective=[collective | {"after": "first"}], compute=computations)
    assert f"The last computation ended at {first_ns + duration_ns + last_ns:,} ns." in results.notes


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"after": "gathr"}, "nothing is named 'gathr'"),
        ({"after": "gather"}, "form a cycle"),
        ({"flow_count": 3}, "flow_count is 3, and 4 hosts"),
        ({"traffic": make_traffic(roce=ROCE | {"congestion_control": "swift"})}, "swift is not modelled"),
    ],
)
def test_invalid_collective_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        run_star(collective=[make_collective("AllGather", name="gather", **keys)])


def test_messages_within_server_use_nvlink():
    results = run_rail_fabric(collective=[make_collective("SendRecv", 3_000_000, rank_count=2)])
    assert not results.flows
    assert results.collectives[0].finish_s == pytest.approx(3_000_000 * 8 / 2.4e12, rel=0.01)


def test_template_agrees_between_packet_and_flow_level():
    transport = {"flow_type": "RoCE", "traffic": make_traffic(None, packet=4000, roce=ROCE)}
    template = {"kind": "moe_inference", "layers": [{"count": 2, "kind": "moe"}], "hidden": 1000, "experts": 8}
    template |= {"top_k": 2, "activation_bytes": 2, "batch": 2, "prompt_length": 400, "decode_steps": 0}
    template |= {"parallelism": {"tp": 1, "ep": 2}, "compute_ns": {"prefill": {"expert": 9000}}, "transport": transport}
    packet_time, flow_time = (
        max(row.finish_s for row in run_rail_fabric(2, 1, workload=workload).collectives)
        for workload in ({"template": template}, {"template": template, "fidelity": "flow"})
    )
    assert flow_time == pytest.approx(packet_time, rel=0.05)
    with pytest.raises(ConfigError, match="longer than the limit of 1,000,000 s"):
        run_rail_fabric(2, 1, workload={"template": template | {"prompt_length": 2**45}})


def test_aicb_trace_takes_the_time_of_its_collective():
    header = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 1 pp: 1 vpp: 1 ga: 1 all_gpus: 2"
    Path("trace.txt").write_text(f"{header}\n1\nlayer -1 0 ALLREDUCE 10000000 0 NONE 0 0 NONE 0 0\n")
    aicb = {"trace": "trace.txt", "fidelity": "simai", "expert_routing": "uniform"}
    (collective,) = run_rail_fabric(2, 1, workload={"aicb": aicb}).collectives
    assert collective.finish_s == pytest.approx(10**7 * 8 / BANDWIDTH, rel=0.02)


def run_tcp(switch, size=600_000, **tcp):
    flows = [make_flow(source, 3, "TCP", size=size, tcp=tcp) for source in range(3)]
    return run_config(switch=SWITCH | switch, edges=STAR, flow=flows, csv_logging=False, days_version=2, duration=100)


def test_dctcp_fills_bottleneck_without_loss():
    ecn = {"ecn": {"kmin_bytes": 20_000, "kmax_bytes": 20_000, "pmax": 1}, "ecn_capacity_bytes": 100_000}
    results = run_tcp(ecn, cc_algorithm="DCTCP")
    assert results.packets.dropped == 0
    assert 1 <= max(flow.finish_s for flow in results.flows) / (3 * 600_000 * 8 / BANDWIDTH) < 1.1


def test_sack_retransmits_only_lost_segments():
    results = run_tcp({"capacity": 30}, cc_algorithm="TCPReno", sack=True)
    assert all(flow.finish_s for flow in results.flows)
    assert sum(flow.resent_packets for flow in results.flows) == results.packets.dropped > 0
