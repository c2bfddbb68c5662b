format: 1
description: An all-to-all over TCP with ECN on a ring of Ethernet switches.

topology:
  import_graph: ring.graphml
  link_latency: 100ns
  host_link_latency: 100ns
  routing_mode: dest_tag_routing
  dest_tag_routing_algo: ECMP
  router:
    type: EthernetSwitch
    link_bw: 100Gb/s
    capacity: 20
    drop_policy: {type: EcnThreshold, threshold: 0.1}

jobs:
  - type: CollectiveJob
    size: 4
    network_interface:
      type: EthernetNIC
      link_bw: 100Gb/s
      transport: {type: Tcp, congestion_control: Reno, ecn: true}
    addCollective: {operation: alltoall, size: 16kB, algorithm: pairwise}
