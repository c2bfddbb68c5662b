format: 1
description: >
  Tornado traffic on an 8 x 8 torus, which saturates at a third. Every cable in use carries three flows.

define:
  bandwidth: &bandwidth 100Gb/s
  buffers: &buffers
    input_buf_size: 16KiB
    output_buf_size: 16KiB

topology:
  type: topoTorus
  shape: &shape 8x8
  width: 1x1
  local_ports: 1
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
    pattern: {type: TornadoTarget, shape: *shape}
    offered_load: [0.1, 0.3, 0.4]
    link_bw: *bandwidth
    message_size: 256B
    warmup_time: 10us
    collect_time: 10us
    network_interface:
      type: LinkControl
      <<: *buffers
      link_bw: *bandwidth
