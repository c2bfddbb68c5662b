"""merlin.anytopo and its NIC from their text parameters: a ring of four with a chord."""

import sst
from _common import ROUTER, record
from sst.merlin.base import serialize_routing_entry

NEIGHBOURS = {0: [3, 1, 2], 1: [0, 2], 2: [1, 3, 0], 3: [2, 0]}


def paths(source, target):
    if target in NEIGHBOURS[source]:
        return [(1.0, [target])]
    return [(0.7, [0, target]), (0.3, [2, target])]


cables = {}
for r, neighbours in NEIGHBOURS.items():
    row = {target: paths(r, target) for target in NEIGHBOURS if target != r}
    first = len(neighbours)
    router = sst.Component(f"router{r}", "merlin.hr_router")
    router.addParams({**ROUTER, "id": r, "num_ports": first + 1, "num_vns": 1})
    router.setSubComponent("topology", "merlin.anytopo").addParams(
        {
            "num_routers": 4,
            "num_R2R_ports": first,
            "num_R2N_ports": 1,
            "connectivity": ";".join(f"{far},{port}" for port, far in enumerate(neighbours)),
            "endpoint_to_port_map": {r: first},
            "port_to_endpoint_map": {first: r},
            "simple_routing_entry_string": serialize_routing_entry({t: [(1, p[0][1])] for t, p in row.items()}, r),
        }
    )
    for port, far in enumerate(neighbours):
        name = f"cable{min(r, far)}{max(r, far)}"
        if name not in cables:
            cables[name] = sst.Link(name, "20ns")
        router.addLink(cables[name], f"port{port}")
    source = sst.Component(f"source{r}", "merlin.offered_load")
    source.addParams({"num_peers": 4, "offered_load": 0.4, "link_bw": "4GB/s", "message_size": "32B"})
    source.addParams({"pattern": "merlin.targetgen.uniform", "warmup_time": "1us", "collect_time": "2us"})
    nic = source.setSubComponent("networkIF", "merlin.endpointNIC")
    nic.addParams({"EP_id": r, "plugin_names": ["paths"]})
    nic.setSubComponent("paths", "merlin.sourceRoutingPlugin").addParams(
        {
            "EP_id": r,
            "num_routers": 4,
            "endpoint_router_mapping": "{0:0, 1:1, 2:2, 3:3}",
            "routing_entry_string": serialize_routing_entry(row, r),
        }
    )
    port = nic.setSubComponent("networkIF", "merlin.linkcontrol")
    port.addParam("link_bw", "4GB/s")
    sst.Link(f"host{r}", "5ns").connect((port, "rtr_port"), (router, f"port{first}"))
record()
