"""Demand matrices and traces in the formats that spreadsheets and scripts produce."""

import gzip

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo

import merlinpy
from merlinpy import ConfigError, MatrixTarget, SourceRoutingNIC, TraceJob
from merlinpy.traffic import matrix, trace_file
from merlinpy.traffic.demand import demand
from merlinpy.traffic.placement import JobPlacement

CITIES = nx.cycle_graph(["Zürich", "New York", "Oslo"])
EXPECTED_MATRIX = [[0, 1500, 0.5], [2, 0, 0], [0, 0.25, 0]]


@pytest.fixture
def save_file(tmp_path):
    def write_file(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return str(tmp_path / name)

    return write_file


def read_demand(path, endpoints=1, graph=CITIES, scale="none", **attributes):
    return demand(make_topo(graph, endpoints)._network.graph, "matrix", file=path, scale=scale, **attributes)


@pytest.mark.parametrize(
    "text",
    [
        "0,1500,0.5\n2,0,0\n0,0.25,0\n",
        "\ufeffDemands of May\r\n\r\n0;1.500,0;0,5;\r\n2;0;0;\r\n;;;\r\n0;0,25;0;\r\n",
        "# traffic from source to destination\n0.0e+00 1.5e+03 5.0e-01\n2 0 0\n0   .25 0",
        "-\t1500\t50%\n2\t-\t\n\t25 %\t-\n",
        ",1500,0.5\n2,,\n,0.25,\n",
        ",0,1,2\n0,0,1500,0.5\n1,2,0,0\n2,0,0.25,0\n",
        "0,1,2\n0,1500,0.5\n2,0,0\n0,0.25,0\n",
        'from/to,Oslo,Zu\u0308rich,"New York"\nOslo,0,0,0.25\nZürich,0.5,0,"1,500"\nNew York,,2,\n',
        'Zürich "New York" Oslo\nZürich 0 1500 .5\n"New York" 2 0 0\nOslo 0 .25 0\n',
        "src,dst,demand\n0,1,1000\n0,2,0.5\n1,0,2\n2,1,0.25\n0,1,500\n",
        "sep=;\nLoad;To;From;Note\n1500;New York;Zürich;big\n0,5;Oslo;Zürich\n2;Zürich;New York\n0,25;New York;Oslo\n",
        "# merlinpy matrix format 1\n# src dst Gbps\n0.0 1.0 1500\n0 2 .5 # small\n1 0 2\n2 1 .25\n",
    ],
)
def test_all_matrix_formats_are_equivalent(save_file, text):
    assert read_demand(save_file(text)).between_endpoints() == pytest.approx(np.array(EXPECTED_MATRIX))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,2\n1,0\n1,1,0\n", "line 2: the row has 2 demands"),
        ("0,1\n1,0\n", "has 2 rows and no labels"),
        ("0,1,2\n#N/A,0,1\n1,1,0\n", "line 2: '#N/A' is not a demand"),
        ("nan,1,2.5\n1,0,1\n1,1,0\n", "line 1: 'nan' is not a demand"),
        ("src,dst,demand\n0,1,-1\n", "line 2: '-1' is not a demand"),
        ("src,dst,demand\n0,1,0,5\n", "line 2: the row has 4 cells"),
        ("src,dst,demand\nOslo,Olso,1\n", "line 2: 'Olso'.*Did you mean 'Oslo'"),
        ("src,dst,demand\n0,3,1\n", "from 0 to 2"),
        ("src,dst,demand\n0,Oslo,1\n", "'0' is not one of them"),
        ("src;dst;demand\n0;1;1.500\n1;0;2\n", "line 2: '1.500' may have decimals or thousands"),
        ("src,dst,demand\n0,1,1Gb/s\n1,0,2\n", "line 3.*Use one kind"),
        ("src,dst,demand\n1,1,5\n", "no demand between two endpoints"),
        ("src,dst,a,b\n0,1,2,3\n", "which column"),
        ("# merlinpy matrix format 2\nsrc,dst\n0,1\n", "format 2"),
        ("src,dst\n0,1\n".encode("utf-16"), "not UTF-8"),
        ("", "no rows"),
        pytest.param("1," * 600_000, "1,048,576 characters", id="long line"),
    ],
)
def test_invalid_matrix_is_rejected(save_file, text, message):
    with pytest.raises(ConfigError, match=message):
        read_demand(save_file(text), scale="busiest")


def test_a_matrix_between_routers_is_divided_among_their_endpoints(save_file):
    actual_demand = read_demand(
        save_file("src,dst,rate\nOslo,Zürich,4Gb/s\nZürich,Zürich,125MB/s\n"), 2, scale="busiest"
    )
    expected_matrix = np.zeros((6, 6))
    expected_matrix[4:, :2] = 0.5
    expected_matrix[0, 1] = expected_matrix[1, 0] = 0.25
    assert actual_demand.between_endpoints() == pytest.approx(expected_matrix)


def test_numeric_labels_default_to_endpoints(save_file):
    ring_graph = nx.cycle_graph(3)
    plain_demand = read_demand(save_file("src,dst\n0,1\n"), 2, ring_graph)
    assert plain_demand.compute_receive_rates() == [0, 1, 0, 0, 0, 0]
    assert any("taken as endpoints" in note for note in plain_demand.notes)
    for actual_demand in (
        read_demand(save_file("src,dst\n0,1\n"), 2, ring_graph, between="routers"),
        read_demand(save_file("src_router,dst_router\n0,1\n"), 2, ring_graph),
        read_demand(save_file("0 1 0\n0 0 0\n0 0 0\n"), 2, ring_graph),
    ):
        assert actual_demand.compute_receive_rates() == [0, 0, 0.5, 0.5, 0, 0]


@pytest.mark.parametrize(("scale", "rates"), [("busiest", [1, 0.25, 0]), ("rows", [1, 1, 0]), ("none", [2, 0.5, 0])])
def test_a_matrix_sets_each_senders_rate(save_file, scale, rates):
    topo = make_topo(CITIES)
    job = make_load(
        topo, pattern=MatrixTarget(file=save_file("9 1 1\n.5 0 0\n0 0 0\n"), scale=scale), collect_time="8us"
    )
    results = make_system(topo, job).run()
    assert [source.relative_rate for source in job.instances] == rates
    assert results.packets.sent == pytest.approx(sum(rates) * 0.3 * 8300 / 4, rel=0.01)
    assert results.loads[0].accepted == pytest.approx(0.3, rel=0.01)
    assert not results.loads[0].saturated


def read_messages(path, time_unit=None, speedup=1, endpoints=1):
    columns = trace_file.read_trace(
        path, JobPlacement.from_graph(make_topo(CITIES, endpoints)._network.graph), time_unit, speedup
    )
    senders = np.repeat(np.arange(len(columns.sender_offsets) - 1), np.diff(columns.sender_offsets))
    return list(
        zip(*(column.tolist() for column in (columns.time, senders, columns.dst, columns.bits // 8)), strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        "time_ns,src,dst,bytes\n1500,0,1,2000\n0.5,0,2,64\n0,2,1,0\n",
        "\ufeffRun 7\r\n\r\nSize (kB);Start Time [µs];Source;Destination\r\n2;1,5;0;1\r\n0,064;5E-4;0;2\r\n0;0;2;1\r\n",
        "# TIME (NS) SRC DST SIZE\n1500 0 1 2kB\n500ps 0 2 512b\n# TIME (NS) SRC DST SIZE\n0 2 1 0",
        ",time,from,to,size,note\n0,1.5 us,Zürich,New York,2000,\n1,0.5ns,Zürich,Oslo,64.0,x\n2,0,Oslo,New York:0,0,\n",
        "timestamp_s\tsrcRank\tdstRank\tbits\n1.5e-6\t0\t1\t16000\n5e-10\t0\t2\t512\n0\t2\t1\t0\n",
    ],
)
def test_all_trace_formats_are_equivalent(save_file, text):
    expected_messages = [(500, 0, 2, 64), (1_500_000, 0, 1, 2000), (0, 2, 1, 0)]
    assert read_messages(save_file(text)) == expected_messages
    assert read_messages(save_file(gzip.compress(text.encode()), "trace.csv.gz")) == expected_messages


def test_trace_time_unit_and_speedup(save_file):
    assert read_messages(save_file("time,src,dst,size\n3,0,1,8\n"), "us", 2) == [(1_500_000, 0, 1, 8)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,0,1,8\n", "needs a header"),
        ("time,src,dst,size\n3,0,1,8\n", "line 2: the time '3' has no unit"),
        ("time_ns,src,dst,size_flits\n3,0,1,8\n", "the size '8' has no unit"),
        ("time_ns,src,dst,size\n#REF!,0,1,8\n", "line 2: '#REF!' is not a time"),
        ("time_ns,src,dst,size\n-3,0,1,8\n", "is not a time"),
        ("time_ns,src,dst,size\n3,0,1\n", "is not a size"),
        ("time_ns,src,dst,size\n3,0,1,8.5\n", "no whole number"),
        ("time_s,src,dst,size\n1700000000,0,1,8\n", "Count from the start"),
        ("start_ns,end_time,src,dst,size\n0,1,0,1,8\n", "could both be the column time"),
        ("time_ns,src,dst,size\n0,Oslo,Zürich,8\n", "'Oslo' has 2 endpoints.*'Oslo:0'"),
        ("time_ns,src,dst,size\n", "no messages"),
    ],
)
def test_invalid_trace_is_rejected(save_file, text, message):
    with pytest.raises(ConfigError, match=message):
        read_messages(save_file(text), endpoints=2)


def test_oversized_files_are_rejected(save_file, monkeypatch):
    monkeypatch.setattr(trace_file, "MAX_MESSAGES", 2)
    monkeypatch.setattr(matrix, "MAX_ENTRIES", 2)
    for read_file, text in (
        (read_messages, "t_ns,src,dst,size\n" + "0,0,1,8\n" * 3),
        (read_demand, "src,dst\n" + "0,1\n" * 3),
    ):
        with pytest.raises(ConfigError, match=r"line 4.*limit of 2"):
            read_file(save_file(text))


def run_trace(path, cls=TraceJob, stop_at=None):
    topo = make_topo()
    job = cls(0, 4, file=path, packet_size="64B", network_interface=configure_nic(SourceRoutingNIC(topo)))
    return make_system(topo, job).run(stop_at)


@given(st.lists(st.tuples(st.integers(0, 300), *[st.integers(0, 3)] * 2, st.integers(0, 900)), min_size=1, max_size=12))
def test_every_byte_of_a_trace_arrives(save_file, rows):
    completions = []

    class RecordingTrace(TraceJob):
        def completed(self, src, size_in_bits, due):
            completions.append((due // 1000, src, self.endpoint_id, size_in_bits // 8))

    lines = [f"{','.join(map(str, row))},m{index}" for index, row in enumerate(rows)]
    results = run_trace(save_file("\n".join(["time_ns,src,dst,bytes,flow", *lines])), RecordingTrace)
    assert sorted(completions) == sorted(rows)
    for flow, (send_time_ns, _, _, size_bytes) in zip(results.flows, rows, strict=True):
        assert (flow.delivered_bytes, flow.delivered_packets) == (size_bytes, max(-(-size_bytes // 64), 1))
        assert flow.finish_s >= send_time_ns * 1e-9 + flow.mean_delay_s * 0.999999
    assert results.simulated_time_ps == round(max(flow.finish_s for flow in results.flows) * 1e12)
    assert results.packets.in_flight == 0


def test_message_time_is_size_divided_by_bandwidth(save_file, capsys):
    short_flow, long_flow = (
        run_trace(save_file(f"time_us,src,dst,bytes\n1,0,1,{size_bytes}\n")).flows[0] for size_bytes in (64, 8064)
    )
    assert long_flow.id == "0->1"
    assert long_flow.finish_s - short_flow.finish_s == pytest.approx(1e-6, rel=0.005)
    assert "Trace: 1 of 1 messages delivered" in capsys.readouterr().out


def test_a_stopped_trace_has_unfinished_flows(save_file):
    results = run_trace(save_file("time_ns,src,dst,bytes\n0,0,1,64\n0,2,3,1MB\n900,3,0,64\n"), stop_at="500ns")
    assert [flow["finish_s"] is None for flow in results.to_dict()["flows"]] == [False, True, True]
    assert 0 < results.flows[1].delivered_bytes < 4000
    assert results.flows[2].mean_delay_s is None


def test_bare_graphs_accept_traces_and_matrices(save_file, tmp_path):
    nx.write_graphml(CITIES, graph_path := tmp_path / "cities.graphml")
    flows = merlinpy.run(graph_path, messages=save_file("time,src,dst,size\n1,Oslo,Zürich,1kB\n"), time_unit="us").flows
    assert [(flow.id, flow.delivered_packets) for flow in flows] == [("Oslo->Zürich", 4)]
    links = merlinpy.run(graph_path, matrix=save_file("src,dst\nOslo,Zürich\n")).links
    assert [(link.src, link.dst) for link in links if link.packets] == [("Oslo", "Zürich")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_quoted_cell_may_span_lines(save_file, newline):
    text = 'src,dst,demand,note\n0,1,2,"two\n\n""quoted"", lines"\n1,2,1,a 19" rack\n'.replace("\n", newline)
    plain_demand = read_demand(save_file("src,dst,demand\n0,1,2\n1,2,1\n")).between_endpoints()
    assert read_demand(save_file(text)).between_endpoints() == pytest.approx(plain_demand)
    with pytest.raises(ConfigError, match="line 6: 'x' is not a demand"):
        read_demand(save_file(text + "2,0,x,"))
    with pytest.raises(ConfigError, match="line 6: a cell opens a quotation mark that is never closed"):
        read_demand(save_file(text + '2,0,1,"open\n0,2,1,\n'))


@pytest.mark.parametrize(
    "text",
    [
        "time_us,src,dst,size,unit\n1,0,2,4,MB\n2,0,1,500,bytes\n",
        "time,Time Unit,src,dst,size,size_unit\n1,us,0,2,32,Mb\n2000,ns,0,1,0.5,kB\n",
        "time,src,dst,bytes,units\n0.001,0,2,4000000,ms\n2us,0,1,500,\n",
        "time_us,src,dst,size,count,priority,op,after,app\n1,0,2,4MB,1,3,MPI_Isend,,a\n2,0,1,500,1,3,send,-1,b\n",
    ],
)
def test_trace_unit_columns_are_applied_and_neutral_columns_accepted(save_file, text):
    assert read_messages(save_file(text)) == [(1_000_000, 0, 2, 4_000_000), (2_000_000, 0, 1, 500)]


def test_matrix_unit_column_is_applied(save_file):
    path = save_file("src,dst,value,unit\n0,1,2,Gb/s\n1,2,500,Mbps\n")
    assert read_demand(path, scale="busiest").get_send_rates() == [1, 0.25, 0]


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("count", "1 5", "line 3: the column 'count' has '5'.*multiplier"),
        ("Depends On", "- m1", "line 3.*dependencies"),
        ("type", "send recv", "line 3.*other operations"),
        ("priority", "0 7", "line 3.*traffic classes"),
        ("interval_us", "10 10", "line 2.*extra timing"),
        ("bidirectional", "no yes", "line 3.*reverse direction"),
        ("suffix", "kB MB", "'suffix' holds units"),
        ("unit", "flits flits", "'8 flits' is not a"),
        ("time_unit", "MB MB", "'MB' under 'time_unit' fits no column"),
    ],
)
def test_column_that_would_change_the_result_is_rejected(save_file, heading, cells, message):
    first_cell, second_cell = cells.split()
    with pytest.raises(ConfigError, match=message):
        read_messages(save_file(f"time_ns,src,dst,size,{heading}\n0,0,1,8,{first_cell}\n5,1,2,8,{second_cell}\n"))
    with pytest.raises(ConfigError, match=message):
        read_demand(save_file(f"src,dst,demand,{heading}\n0,1,8,{first_cell}\n1,2,8,{second_cell}\n"))


@pytest.mark.parametrize(
    ("read_file", "text", "message"),
    [
        (read_messages, "delta_time_ns,src,dst,size\n5,0,1,8\n", "not a send time"),
        (read_demand, "hour,src,dst,demand\n1,0,1,8\n2,0,1,9\n", "line 3.*several snapshots"),
        (read_demand, "src,dst,latency\n0,1,8\n", "which column has the demands"),
    ],
)
def test_column_with_another_meaning_is_rejected(save_file, read_file, text, message):
    with pytest.raises(ConfigError, match=message):
        read_file(save_file(text))
