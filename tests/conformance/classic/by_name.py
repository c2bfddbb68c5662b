"""Builds the cases whose endpoints have no job class in SST. Under SST, put this folder on PYTHONPATH."""

import sst
from sst.merlin.base import Job, System, hr_router
from sst.merlin.topology import topoDragonFly, topoSingle

ROUTER = {"link_bw": "4GB/s", "xbar_bw": "6GB/s", "flit_size": "8B", "input_latency": "20ns", "output_latency": "13ns"}
ROUTER |= {"input_buf_size": "2kB", "output_buf_size": "1kB", "num_vns": 1}
NIC = {"link_bw": "4GB/s", "input_buf_size": "64kB", "output_buf_size": "1kB"}


class Named(Job):
    """Endpoints of the component `kind`. With `vn` None, they make their own LinkControl."""

    def __init__(self, job_id, size, kind, params, vn):
        Job.__init__(self, job_id, size)
        self._declareClassVariables(["spec"])
        self.spec = (kind, params, vn)

    def getName(self):
        return "Named"

    def build(self, nID, extraKeys):
        kind, params, vn = self.spec
        node = sst.Component(f"node_{nID}", f"merlin.{kind}")
        node.addParams(params | {"id": self._nid_map[nID], "num_peers": self.size})
        if vn is None:
            return node, "rtr"
        nic = node.setSubComponent("networkIF", "merlin.linkcontrol")
        nic.addParams(NIC | {"job_id": self.job_id, "job_size": self.size, "logical_nid": self._nid_map[nID]})
        nic.addParams({"use_nid_remap": True, "vn_remap": [vn]})
        return nic, "rtr_port"


def dragonfly(algorithm="minimal", hosts=2, routers=3, groups=3, links=2):
    topo = topoDragonFly()
    topo.addParams({"hosts_per_router": hosts, "routers_per_group": routers, "num_groups": groups})
    topo.addParams({"intergroup_links": links, "algorithm": algorithm})
    return topo


def single(ports):
    topo = topoSingle()
    topo.num_ports = ports
    return topo


def build(topo, jobs, router=None, by_hand=None, statistics=False):
    """Each job is (size, kind, params, vn). `router` has attributes, and `by_hand` a dragonfly's raw parameters."""
    topo.link_latency = "17ns"
    topo.router = hr_router()
    topo.router.addParams(ROUTER | (router or {}))
    system = System()
    system.setTopology(topo)
    for number, job in enumerate(jobs):
        system.allocateNodes(Named(number, *job), "random-linear", number + 1)
    system.build()
    for number in range(topo.routers_per_group * topo.num_groups if by_hand else 0):
        topo.findRouterById(number).addParams(by_hand)
    if statistics:
        sst.setStatisticLoadLevel(9)
        sst.setStatisticOutput("sst.statOutputCSV", {"filepath": "stats.csv", "separator": ","})
        sst.enableAllStatisticsForAllComponents({"type": "sst.AccumulatorStatistic"})
