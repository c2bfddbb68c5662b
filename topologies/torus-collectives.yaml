format: 1
description: Two jobs of eight ranks run collectives at once, on alternate routers of a 4 x 4 torus.

define:
  port: &port
    link_bw: 100Gb/s
    input_buf_size: 16KiB
    output_buf_size: 16KiB
  nic: &nic
    type: SourceRoutingNIC
    <<: *port

topology:
  type: topoAny
  import_graph: ../graphs/torus-16.graphml
  link_latency: 20ns
  host_link_latency: 10ns
  router:
    <<: *port
    xbar_bw: 200Gb/s
    flit_size: 32B
    input_latency: 20ns
    output_latency: 20ns
    num_vns: 1

jobs:
  - type: CollectiveJob
    size: 8
    allocation: [interval, 0, 2]
    network_interface: *nic
    reduce_bw: 100GB/s
    addCollective:
      - {operation: broadcast, size: 64kB, algorithm: double_binary_tree, root: 3}
      - {operation: allreduce, size: 256kB, algorithm: auto}
      - {operation: allgather, size: 64kB, algorithm: ring, ranks: [0, 1, 2, 3]}
  - type: CollectiveJob
    size: 8
    network_interface: *nic
    addCollective:
      - {operation: alltoall, size: 256kB, algorithm: pairwise}
      - {operation: barrier}
