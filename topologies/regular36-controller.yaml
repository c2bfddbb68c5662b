format: 1
description: >
  Latency against load on a Slim Fly of 50 routers, with uniform traffic and Poisson arrivals.

define:
  bandwidth: &bandwidth 100Gb/s
  buffers: &buffers
    input_buf_size: 16KiB
    output_buf_size: 16KiB

topology:
  type: topoAny
  import_graph: ../graphs/regular36.graphml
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
  fail_link: {a: 0, b: 23, at: 30us}
  restore_link: {a: 0, b: 23, at: 40us}
  set_link_bw: {a: 1, b: 6, bw: 50Gb/s, at: 45us}

system:
  addController: {type: DijkstraController, interval: 2us, telemetry_delay: 500ns, install_delay: 500ns}

jobs:
  - type: OfferedLoadJob
    pattern: {type: ShiftTarget, shift: 54}
    arrivals: poisson
    seed: 1
    offered_load: 0.3
    link_bw: *bandwidth
    message_size: 256B
    warmup_time: 50us
    collect_time: 10us
    network_interface:
      type: SourceRoutingNIC
      <<: *buffers
      link_bw: *bandwidth
