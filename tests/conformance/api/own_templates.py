"""A topology, a job and an interface written against SST's template classes."""

import sst
from _common import ROUTER, record
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *


class Ring(Topology):
    def __init__(self):
        Topology.__init__(self)
        self._declareClassVariables(["link_latency", "_size"])
        self._declareParams("main", ["shape", "width", "local_ports"])
        self._setCallbackOnWrite("shape", self._shape_set)
        self._setCallbackOnWrite("local_ports", self._shape_set)
        self._subscribeToPlatformParamSet("ring")

    def _shape_set(self, name, value):
        self._lockVariable(name)
        if self._areVariablesLocked(["shape", "local_ports"]):
            self._size = int(self.shape) * self.local_ports

    def getNumNodes(self):
        return self._size

    def _build_impl(self, endpoint):
        count = int(self.shape)
        cables = [sst.Link(f"cable{i}", self.link_latency) for i in range(count)]
        for i in range(count):
            router = self._instanceRouter(2 + self.local_ports, i)
            router.setSubComponent("topology", "merlin.torus").addParams(self._getGroupParams("main"))
            router.addLink(cables[i], "port0")
            router.addLink(cables[i - 1], "port1")
            for k in range(self.local_ports):
                link = sst.Link(f"host{i}_{k}", "3ns")
                Buildable._instanceBuildableBackCompat(
                    endpoint, router, f"port{2 + k}", i * self.local_ports + k, {}, link
                )


class Plain(NetworkInterface):
    """Its `build` has the older form, with no link."""

    def __init__(self):
        NetworkInterface.__init__(self)
        self._declareParamsWithUserPrefix("port", "port", ["link_bw", "input_buf_size"])

    def build(self, comp, slot, slot_num, job_id, job_size, logical_nid, use_nid_remap=False):
        if self._check_first_build():
            sst.addGlobalParams(self._instance_name, self._getGroupParams("port"))
        node = comp.setSubComponent(slot, "merlin.linkcontrol", slot_num)
        node.addGlobalParamSet(self._instance_name)
        node.addParams({"nid_map_name": f"map{job_id}", "job_size": job_size, "logical_nid": logical_nid})
        return node, "rtr_port"


class Everyone(Job):
    def __init__(self, job_id, size):
        Job.__init__(self, job_id, size)
        self._declareParams("main", ["messages"], "num_")

    def build(self, nID, extraKeys, link):
        node = sst.Component(f"everyone{nID}", "merlin.test_nic")
        nid = self._nid_map[nID]
        node.addParams(self.combineParams(self._getGroupParams("main"), {"id": nid, "num_peers": self.size}))
        return NetworkInterface._instanceNetworkInterfaceBackCompat(
            self.network_interface, node, "networkIF", 0, self.job_id, self.size, nid, True, link
        )


platform = PlatformDefinition("mine")
platform.addParamSet("ring", {"shape": "4", "width": "1", "link_latency": "12ns", "router.num_vns": 1})
platform.addParamSet("router", ROUTER)
PlatformDefinition.registerPlatformDefinition(platform)
PlatformDefinition.setCurrentPlatform("mine")
ring = Ring()
ring.local_ports = 2
system = System()
system.setTopology(ring)
for job_id in range(2):
    job = Everyone(job_id, 4)
    job.messages = 3 + job_id
    job.network_interface = Plain()
    job.network_interface.port.link_bw = sst.UnitAlgebra("1GB/s") * sst.UnitAlgebra(job_id + 2)
    job.network_interface.addParam("port.input_buf_size", "2kB")
    system.allocateNodes(job, "random", 1)
system.build()
record()
