"""Manually wired Ember components, as in SST's emberLoad.py, give the same results as EmberMPIJob."""

import pytest

import merlinpy
from merlinpy import ConfigError

NETWORK = """
import sst
from sst.merlin.base import *
from sst.merlin.interface import *
from sst.merlin.topology import *

PORT = {"link_bw": "4GB/s", "input_buf_size": "8kB", "output_buf_size": "8kB"}
topo = topoSingle(num_ports=6, link_latency="20ns")
topo.router = hr_router(**PORT, xbar_bw="4GB/s", flit_size="8B", num_vns=1)
system = System(topology=topo)
NIC, CALLS = {"packetSize": "512B", "txDelay_ns": 70}, {"defaultEnterLatency": 9000}
PROTOCOL = {"shortMsgLength": 900, "txSetupModParams.range.0": "0-:130ns"}
NODES, MOTIFS = [4, 5, 0, 1], {"Init": {}, "Allreduce": {"count": 200}, "Ring": {}, "Fini": {}}
ENGINE, CORE_LATENCY = {}, "1ns"
"""

WITH_JOB = """
from sst.ember import *

job = EmberMPIJob(7, 4 // NICS, 2 * NICS, NICS)
job.network_interface = LinkControl(**PORT)
for template, values in ((job.nic, NIC), (job.os.functionsm, CALLS), (job.os.ctrl, PROTOCOL)):
    template.addParams(values)
for name, arguments in MOTIFS.items():
    job.addMotif(" ".join([name, *(f"{key}={value}" for key, value in arguments.items())]))
system.allocateNodes(job, "indexed", NODES)
idle = EmberNullJob(8, 2, network_interface=LinkControl(**PORT))
idle.nic.addParams(NIC)
system.allocateNodes(idle, "linear")
system.build()
"""

MANUAL_WIRING = """
system.deferred_build()
for node in range(6):
    nic = sst.Component(f"nic{node}", "firefly.nic")
    nic.addParams(NIC | PORT | {"nid": node, "num_vNics": 2, "simpleMemoryModel.memNumSlots": 32})
    port = nic.setSubComponent("rtrLink", "merlin.linkcontrol")
    port.addParams(PORT)
    port.addLink(system.getLinkForEndpoint(node), "rtr_port", "20ns")
    if node % NICS == 0:
        loop = sst.Component(f"loop{node}", "firefly.loopBack")
        loop.addParam("nicsPerNode", NICS)
    for core in range(2):
        engine = sst.Component(f"nic{node}core{core}_EmberEP", "ember.EmberEngine")
        motifs = MOTIFS if node in NODES else {"Null": {}}
        engine.addParams(ENGINE | {"jobId": 7 if node in NODES else -1, "motif_count": len(motifs)})
        for index, (name, arguments) in enumerate(motifs.items()):
            engine.addParam(f"motif{index}.name", f"ember.{name}Motif")
            engine.addParams({f"motif{index}.arg.{key}": value for key, value in arguments.items()})
        os = engine.setSubComponent("OS", "firefly.hades")
        os.addParams({f"functionSM.{key}": value for key, value in CALLS.items()})
        os.addParam("netMapId", NODES.index(node) if node in NODES else 0)
        process = os.setSubComponent("proto", "firefly.CtrlMsgProto").setSubComponent("process", "firefly.ctrlMsg")
        process.addParams(PROTOCOL)
        virtual = os.setSubComponent("virtNic", "firefly.VirtNic")
        sst.Link(f"bus{node}_{core}", CORE_LATENCY).connect((virtual, "nic"), (nic, f"core{core}"))
        sst.Link(f"loop{node}_{core}", "1ns").connect((process, "loop"), (loop, f"nic{node % NICS}core{core}"))
"""


@pytest.fixture
def run(tmp_path):
    def run(*fragments):
        path = tmp_path / "case.py"
        path.write_text("\n".join([NETWORK, *fragments]))
        return merlinpy.run(path)

    return run


@pytest.mark.parametrize("nic_count", [1, 2])
def test_manual_wiring_matches_the_job_class(run, capsys, nic_count):
    expected = run(f"NICS = {nic_count}", WITH_JOB).packets, capsys.readouterr().out
    assert (run(f"NICS = {nic_count}", MANUAL_WIRING).packets, *capsys.readouterr()) == (*expected, "")
    assert "Allreduce: ranks 8" in expected[1]


def test_per_core_statistics_are_recorded(run):
    results = run(
        "NICS = 1", MANUAL_WIRING, 'sst.enableStatisticsForComponentType("firefly.ctrlMsg", "posted_receive_list")'
    )
    assert sum(row.samples > 0 for row in results.statistics) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ('CALLS["Send.module"] = "mine"', "does not model functionSM.Send.module"),
        ('ENGINE["rankmapper"] = "ember.CustomMap"', "does not model rankmapper"),
        ('NIC["useSimpleMemoryModel"] = 1', "does not model the host's memory"),
        ('MOTIFS["OTF2"] = {}', "no motif OTF2, which needs"),
        ('CORE_LATENCY = "9ns"', "must take 1ns"),
        ("NODES.insert(1, 4)", "as their netMapId"),
    ],
)
def test_unmodelled_parameters_are_rejected(run, change, message):
    with pytest.raises(ConfigError, match=message):
        run("NICS = 1", change, MANUAL_WIRING)
