"""Ember's application motifs, MPI calls, virtual networks and platforms. Expected times were recorded from SST."""

import struct
from pathlib import Path

import pytest
from networks import make_system
from test_ember import make_job, make_network, run_motifs

import merlinpy
from merlinpy import ConfigError
from merlinpy.ember import ANY, Motif
from merlinpy.traffic.ember.motifs.sampling import generate_c_rand

SCRIPT = """
from sst.merlin.base import *
from sst.merlin.interface import *
from sst.merlin.topology import *
from sst.ember import *

PlatformDefinition.setCurrentPlatform("firefly-defaults")
settings = {settings!r}
topo, router, nic, job = topoSingle(), hr_router(), LinkControl(), EmberMPIJob(0, {rank_count})
link = dict(link_bw="10GB/s", input_buf_size="8kB", output_buf_size="8kB")
nic.addParams(link)
router.addParams(dict(link, xbar_bw="10GB/s", flit_size="64B", input_latency="20ns", output_latency="20ns"))
router.num_vns = settings.get("nic.numVNs", 1)
topo.addParams(dict(num_ports={rank_count}, link_latency="50ns", router=router))
job.network_interface = nic
for key, value in settings.items():
    getattr(job, key.partition(".")[0]).addParam(key.partition(".")[2], value)
for motif in ("Init", {motif!r}, "Fini"):
    job.addMotif(motif)
system = System()
system.setTopology(topo)
system.allocateNodes(job, "linear")
system.build()
"""

# A level-0 block on rank 0, and its refined neighbour in x: four blocks on rank 1 that touch it, and four on rank 2.
MESH = [[(0, 0, -2, 1, -2, -2, -2, -2)]] + [
    [(2 + x + 4 * y + 8 * z, 1, x - 2, 1 if x == 2 else -2, 3 * y - 2, 1 - 3 * y, 3 * z - 2, 1 - 3 * z)
     for y in (0, 1) for z in (0, 1)]
    for x in (2, 3)
]  # fmt: skip
BFS_TRANSITIONS = [
    *((site, site + 1) for site in range(1, 62)),
    (62, 1),
    (39, 25),
    (39, 51),
    (49, 47),
    (50, 41),
    (50, 25),
]
TEXT_FILES = {
    "ring.mtx": "%%MatrixMarket matrix coordinate pattern symmetric\n% comment\n4 4 5\n2 1\n3 2\n4 3\n4 1\n3 1\n",
    "vertices.txt": "9000\n" + "".join(f"{vertex} {vertex * vertex * 5}\n" for vertex in range(40)),
    "msg.model": "".join(f"{site} 1 EXPONENTIAL 0 0.1 0.2 {site % 4}\n" for site in range(1, 63)),
    "exec.model": "".join(f"{site} {next_site} 1 TRACE 0.5 {site % 3}\n" for site, next_site in BFS_TRANSITIONS),
    "mesh.txt": "9 1 2 1 1\n"
    + "".join(f"{len(blocks)}\n" + "".join(" ".join(map(str, block)) + "\n" for block in blocks) for blocks in MESH),
}


def write_inputs(directory):
    for name, text in TEXT_FILES.items():
        (directory / name).write_text(text)
    sections = [
        struct.pack("<I", len(blocks)) + b"".join(struct.pack("<I7b", *block) for block in blocks) for blocks in MESH
    ]
    (directory / "mesh.bin").write_bytes(struct.pack("<IIB3I3Q", 3, 9, 1, 2, 1, 1, 45, 60, 108) + b"".join(sections))
    for rank in range(2):
        calls = [(1, ""), (256, "IiiI", 0, 0, rank, 7), (17, "8xIIiiIQ", 2000, 2, 2**31 - 1, 3, 7, 99)]
        calls += [(4, "8xIIiiI", 2000, 2, 1 - rank, 3, 7), (128, "Q8x", 99), (65, "16xIIII", 50, 1, 1, 0), (2, "")]
        records = (
            struct.pack(f"<Id{layout}di", code, index * 3e-6, *values, index * 3e-6 + 1e-6, 0)
            for index, (code, layout, *values) in enumerate(calls)
        )
        (directory / f"trace.{rank}").write_bytes(b"".join(records))


@pytest.fixture(autouse=True)
def _enter_input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)


def time_script(motif, rank_count, settings=None):
    Path("case.py").write_text(SCRIPT.format(motif=motif, rank_count=rank_count, settings=settings or {}))
    return merlinpy.run("case.py").simulated_time_ps / 10**6


@pytest.mark.parametrize(
    ("motif", "rank_count", "expected_us"),
    [
        ("Scatterv count=900 iterations=2", 6, 26.2448),
        ("Sendrecv", 2, 3.6272),
        ("Comm messagesize=20000", 8, 33.7712),
        ("NtoM targetRankList=0,2 numRecvBufs=3 iterations=4", 5, 12.92),
        ("DetailedRing messagesize=30000 computeTime=9000 computeWindow=2000 iterations=2", 3, 41.8736),
        (
            "Halo3DSV nx=30 ny=20 nz=40 fields_per_cell=4 field_chunk=2 flopspercell=1 doreduce=2 iterations=3",
            6,
            308.011,
        ),
        ("CommDouble pex=11 pey=1 pez=1", 11, 11.8064),
        ("LQCD nx=8 ny=12 nz=6 nt=8", 6, 73.208),
        ("CMT1D nelt=2 iterations=2 variables=2", 4, 31.2624),
        ("CMT3D px=3 py=1 pz=2 mx=2 my=3 mz=4 iterations=3", 6, 32.7664),
        ("CMTCR px=2 py=2 pz=2 processorflops=900", 8, 73.8736),
        ("TrafficGen pattern=random maxMessageSize=1024 computeDelay=2 stopIterations=20", 2, 64.8304),
        ("HotSpots maxMessageSize=2000 stopTimeUs=50", 2, 57.4576),
        ("Unstructured graphfile=ring.mtx p_size=2000 iterations=2", 4, 114.814),
        ("3DAMR blockfile=mesh.bin filetype=binary nx=4 ny=30 nz=60", 3, 85.9184),
        ("BFS sz=9", 4, 19940.8),
        ("TriCount vertices_filename=vertices.txt", 4, 49.7968),
        ("TriCount use_constant_degree=1 scale=8 constant_degree=16", 5, 32.0944),
        ("SIRIUSTrace traceprefix=trace", 2, 30.232),
        ("Waitany seed=77777", 4, 794.098),
        ("Testany seed=77777", 3, 782.789),
        ("Test seed=77777", 2, 796.587),
    ],
)
def test_motif_takes_the_time_of_sst(motif, rank_count, expected_us):
    assert time_script(motif, rank_count) == pytest.approx(expected_us, rel=0.002)


@pytest.mark.parametrize(
    ("motif", "settings", "expected_us"),
    [
        ("Alltoall bytes=40000", {"nic.numVNs": 2, "nic.getHdrVN": 1, "os.ctrl.ackVN": 1}, 58.3728),
        (
            "Alltoall bytes=9000",
            {"os.ctrl.txMemcpyMod": "firefly.ScaleLatMod", "os.ctrl.txMemcpyModParams.range.0": "0-50000:450ps-80ps"},
            12.2992,
        ),
    ],
)
def test_setting_takes_the_time_of_sst(motif, settings, expected_us):
    assert time_script(motif, 4, settings) == pytest.approx(expected_us, rel=0.002)


def test_latency_of_one_function_applies_only_to_it():
    def time_halo(function):
        return time_script("Halo3D26 nx=2 ny=2 nz=2", 2, {f"os.functionsm.{function}.returnLatency": 5_030_000})

    assert time_halo("WaitAll") - time_halo("Wait") == pytest.approx(5, rel=0.01)


def test_dma_bandwidth_bounds_a_large_message():
    assert 2 * 1000 > time_script("PingPong messageSize=1000000", 2, {"nic.dmaBW_GBs": 1}) > 2 * 850


def test_c_rand_matches_glibc():
    values = generate_c_rand()
    assert [next(values) for _ in range(3)] == [1804289383, 846930886, 1681692777]


@pytest.mark.parametrize("rank_count", [3, 7])
def test_hot_spots_receives_every_message(rank_count, capsys):
    run_motifs("HotSpots messageSize=100 stopIterations=9 hotSpots=1 hotSpotsRatio=1", "Fini", node_count=rank_count)
    assert f" with {rank_count * 900} total bytes sent" in capsys.readouterr().out


def test_cmt2d_equals_cmt3d_with_one_plane():
    assert time_script("CMT2D px=3 py=2 elementsize=5", 6) == time_script("CMT3D px=3 py=2 pz=1", 6)


def time_two_jobs(first_motif, second_motif):
    topo = make_network(2)
    jobs = [make_job(topo, motif, job_id=index) for index, motif in enumerate([first_motif, second_motif])]
    return make_system(topo, *jobs).run().simulated_time_ps


def test_stop_ends_the_other_jobs(capsys):
    expected_time = time_two_jobs("Stop compute=9000", "Null")
    assert time_two_jobs("Stop compute=9000", "Barrier iterations=1000000") == pytest.approx(expected_time, rel=0.01)
    assert "Job Finished: JobNum:0 Time:10 us" in capsys.readouterr().out


def test_background_traffic_does_not_extend_the_run():
    expected_time = time_two_jobs("Null", "Barrier compute=50000")
    assert time_two_jobs("TrafficGen mean=1 stddev=0", "Barrier compute=50000") == pytest.approx(
        expected_time, rel=0.01
    )


class SplitAndCompare(Motif):
    def run(self, mpi):
        group = yield from mpi.split(mpi.rank % 2, -mpi.rank)
        members = range(mpi.rank % 2, mpi.size, 2)[::-1]
        assert (group.rank, group.size) == (members.index(mpi.rank), len(members))
        for _ in range(mpi.rank % 2 + 1):  # the groups run different numbers of collectives
            assert (yield from group.allreduce(20_000, mpi.rank)) == sum(members)
        assert (yield from mpi.bcast(8, 3, mpi.rank)) == 3
        if mpi.rank:
            yield from mpi.send(0, mpi.rank, tag=2 * mpi.rank, payload=str(mpi.rank))
            return
        for _ in range(mpi.size - 1):
            message = yield from mpi.recv(ANY, 100, ANY)
            assert (message.received_size, message.tag, message.payload) == (
                message.src,
                2 * message.src,
                str(message.src),
            )


@pytest.mark.parametrize(("node_count", "core_count"), [(7, 1), (2, 3)])
def test_communicators_values_and_wildcards(node_count, core_count):
    packet_counts = run_motifs("SplitAndCompare", "Fini", node_count=node_count, core_count=core_count).packets
    assert packet_counts.sent == packet_counts.delivered > 0


def test_text_mesh_as_saved_on_windows_equals_the_binary_mesh():
    Path("mesh.txt").write_bytes(
        b"\xef\xbb\xbf" + TEXT_FILES["mesh.txt"].replace(" ", "\t").replace("\n", " \r\n").encode()
    )
    assert time_script("3DAMR blockfile=mesh.txt", 3) == time_script("3DAMR blockfile=mesh.bin filetype=binary", 3)


@pytest.mark.parametrize(
    ("motif", "rank_count", "edit", "message"),
    [
        ("OTF2", 2, None, "needs the OTF2 library"),
        ("DetailedStream", 2, None, "needs SST's Miranda"),
        ("DetailedRing detailedCompute=all", 2, None, "does not model computation in SST's Miranda"),
        ("LQCD", 3, None, "too few factors of 3"),
        ("CMTCR px=3 py=1 pz=1", 3, None, "power of two"),
        ("NtoM targetRankList=0-1", 2, None, "but not all"),
        ("BFS", 3, None, "must be a square"),
        ("BFS threads=2", 4, None, "exec.model has no line that starts '1 2 2'"),
        ("BFS sz=9999", 4, None, "msg.model, line 1: the model has no finite value"),
        ("Unstructured graphfile=ring.mtx", 3, None, "ring.mtx, line 3: the matrix is 4 x 4"),
        ("Unstructured graphfile=ring.mtx", 4, ("ring.mtx", b"symmetric", b"general"), "needs its transpose"),
        ("Unstructured graphfile=ring.mtx", 4, ("ring.mtx", b"3 1\n", b""), "line 7: the file ends before"),
        ("TriCount vertices_filename=vertices.txt", 2, ("vertices.txt", b"\n2 20", b""), "line 4: expected vertex 2"),
        ("3DAMR blockfile=mesh.txt", 3, ("mesh.txt", b"0 0 -2 1", b"0 0 -2 0"), "block 0 has the neighbour 1, which"),
        ("3DAMR blockfile=mesh.bin filetype=binary", 2, None, "blocks for 3 ranks"),
        ("SIRIUSTrace traceprefix=trace", 3, None, "cannot read trace.2"),
        (
            "SIRIUSTrace traceprefix=trace",
            2,
            ("trace.1", b"\x80\0\0\0", b"\x83\0\0\0"),
            r"trace.1, byte \d+: 131 is not",
        ),
    ],
)
def test_invalid_input_is_rejected(motif, rank_count, edit, message):
    if edit:
        name, old_bytes, new_bytes = edit
        Path(name).write_bytes(Path(name).read_bytes().replace(old_bytes, new_bytes))
    with pytest.raises(ConfigError, match=message):
        time_script(motif, rank_count)


def test_virtual_network_must_exist():
    with pytest.raises(ConfigError, match="ackVN is 2, and must be less than the NIC's numVNs, 2"):
        time_script("Null", 2, {"nic.numVNs": 2, "os.ctrl.ackVN": 2})
