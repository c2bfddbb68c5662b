format: 1
description: >
  A fat tree replays a scatter and the incast of its replies. Each NIC reports its packets' latency.

define:
  bandwidth: &bandwidth 100Gb/s
  buffers: &buffers
    input_buf_size: 16KiB
    output_buf_size: 16KiB

topology:
  type: topoFatTree
  shape: "4,4:4"
  routing_alg: adaptive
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
  - type: TraceJob
    file: scatter-gather.csv
    packet_size: 1KiB
    network_interface:
      type: LinkControl
      <<: *buffers
      link_bw: *bandwidth

statistics:
  setStatisticLoadLevel: 1
  enableStatisticsForComponentType: [merlin.linkcontrol, packet_latency]
