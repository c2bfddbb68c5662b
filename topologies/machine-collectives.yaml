format: 1
description: Collectives on the compute hosts of a SimGrid platform, a fat tree with a slower rack beside it.

topology:
  type: topoPlatform
  file: machine.xml

jobs:
  - type: CollectiveJob
    network_interface:
      link_bw: 100Gb/s
      input_buf_size: 16KiB
      output_buf_size: 16KiB
    addCollective:
      - {operation: allreduce, size: 256kB, algorithm: ring}
      - {operation: broadcast, size: 64kB, algorithm: auto}
