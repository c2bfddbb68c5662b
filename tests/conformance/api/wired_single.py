"""One router wired by hand, with each way of stacking interfaces."""

import sst
from _common import ROUTER, record

router = sst.Component("switch", "merlin.hr_router")
router.addParams({**ROUTER, "id": 0, "num_ports": 5, "debug": 0})
router.setSubComponent("topology", "merlin.singlerouter")
for i in range(4):
    nic = sst.Component(f"nic{i}", "merlin.test_nic")
    nic.addParams({"id": i, "num_peers": 4, "num_messages": 5, "message_size": "24B"})
    port = nic.setSubComponent("networkIF", "merlin.reorderlinkcontrol")
    if i == 0:
        port = port.setSubComponent("networkIF", "merlin.linkcontrol")
    port.addParam("networkIF.link_bw" if i == 1 else "link_bw", f"{i + 1}GB/s")
    sst.Link(f"link{i}").connect((port, "rtr_port", f"{i + 1}ns"), (router, f"port{i}", "7ns"))
record()
router.enableAllStatistics()
