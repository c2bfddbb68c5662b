from _common import ROUTER
from sst.merlin.base import PlatformDefinition

base = PlatformDefinition("base")
base.addParamSet("router", ROUTER)
base.addParamSet("network_interface", {"link_bw": "2GB/s"})
PlatformDefinition.registerPlatformDefinition(base)

small = PlatformDefinition.compose("small", [("base", "ALL")])
small.addParamSet("topology", {"shape": "3x2", "width": "1x1", "local_ports": 4, "link_latency": "15ns"})
small.addClassType("topology", "sst.merlin.topology.topoHyperX")
small.addClassType("network_interface", "sst.merlin.interface.ReorderLinkControl")
