format: 1
description: >
  Each group of a dragonfly sends to the next, over one global cable unless packets detour. Compare:
  --set topology.algorithm=minimal

define:
  bandwidth: &bandwidth 100Gb/s
  buffers: &buffers
    input_buf_size: 16KiB
    output_buf_size: 16KiB

topology:
  type: topoDragonFly
  hosts_per_router: 2
  routers_per_group: 4
  intergroup_links: 1
  num_groups: 9
  algorithm: ugal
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
    pattern: {type: ShiftTarget, shift: 8}
    offered_load: [0.1, 0.3]
    link_bw: *bandwidth
    message_size: 256B
    warmup_time: 10us
    collect_time: 10us
    network_interface:
      type: LinkControl
      <<: *buffers
      link_bw: *bandwidth
