format: 1
description: >
  UGAL carries a Slim Fly's worst permutation. Minimal routing does not:
  --set topology.source_routing_algo=weighted

define:
  bandwidth: &bandwidth 100Gb/s
  buffers: &buffers
    input_buf_size: 16KiB
    output_buf_size: 16KiB

topology:
  type: topoAny
  import_graph: ../graphs/slimfly-50.graphml
  source_routing_algo: UGAL_L
  link_latency: 20ns
  host_link_latency: 10ns
  router:
    <<: *buffers
    link_bw: *bandwidth
    xbar_bw: 200Gb/s
    flit_size: 32B
    input_latency: 20ns
    output_latency: 20ns
    num_vns: 1

jobs:
  - type: OfferedLoadJob
    pattern: WorstCaseTarget
    offered_load: [0.1, 0.3]
    link_bw: *bandwidth
    message_size: 256B
    warmup_time: 10us
    collect_time: 10us
    network_interface:
      type: SourceRoutingNIC
      <<: *buffers
      link_bw: *bandwidth
