format: 1
description: An all-to-all over TCP with ECN on a fat tree of Ethernet switches, of which one link fails.

topology:
  type: topoAny
  import_graph: ../graphs/fattree-20.graphml
  link_latency: 100ns
  host_link_latency: 100ns
  routing_mode: dest_tag_routing
  dest_tag_routing_algo: ECMP
  router:
    type: EthernetSwitch
    link_bw: 100Gb/s
    capacity: 200
    scheduler: {type: DrrScheduler, weights: [1, 1], classes_by: flow}
    drop_policy: {type: EcnThreshold, threshold: 0.5}
  fail_link: {a: 0, b: 8, at: 2us}

system:
  addController: {type: DijkstraController, interval: 10us}

jobs:
  - type: CollectiveJob
    network_interface:
      type: EthernetNIC
      link_bw: 100Gb/s
      transport: {type: Tcp, congestion_control: Reno, ecn: true, min_rto: 50us, initial_rto: 50us}
    addCollective:
      - {operation: alltoall, size: 64kB, algorithm: pairwise}
