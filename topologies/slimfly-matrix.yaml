format: 1
description: >
  ECMP under a demand matrix between routers. The higher load is more than the shortest paths carry.

define:
  bandwidth: &bandwidth 100Gb/s
  buffers: &buffers
    input_buf_size: 16KiB
    output_buf_size: 16KiB

topology:
  type: topoAny
  import_graph: ../graphs/slimfly-50.graphml
  routing_mode: dest_tag_routing
  dest_tag_routing_algo: ECMP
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
    pattern: {type: MatrixTarget, file: storage-demand.csv}
    offered_load: [0.1, 0.4]
    link_bw: *bandwidth
    message_size: 256B
    warmup_time: 10us
    collect_time: 10us
    network_interface:
      type: LinkControl
      <<: *buffers
      link_bw: *bandwidth
