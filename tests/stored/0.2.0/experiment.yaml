format: 1
description: Three jobs, a controller and a failure on a ring, to fill every table of the results.

define:
  port: &port {link_bw: 100Gb/s, input_buf_size: 4KiB, output_buf_size: 4KiB}
  nic: &nic {type: SourceRoutingNIC, <<: *port, routing_table: paths.csv}

topology:
  import_graph: ring.graphml
  link_latency: 20ns
  host_link_latency: 10ns
  router: {<<: *port, xbar_bw: 200Gb/s, flit_size: 32B}
  fail_link: {a: 0, b: 1, at: 3us}

system:
  addController: {type: DijkstraController, interval: 1us}

jobs:
  - size: 4
    allocation: [interval, 0, 2]
    pattern: UniformTarget
    offered_load: 0.1
    link_bw: 100Gb/s
    message_size: 256B
    warmup_time: 1us
    collect_time: 3us
    network_interface: *nic
  - type: CollectiveJob
    size: 2
    network_interface: *nic
    addCollective: {operation: allreduce, size: 2kB, algorithm: ring}
  - type: TraceJob
    file: trace.csv
    network_interface: *nic

statistics:
  setStatisticLoadLevel: 1
  enableStatisticsForComponentType: [merlin.linkcontrol, packet_latency]
