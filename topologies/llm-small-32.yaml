format: 1
description: One training iteration of a small model on 32 GPUs over Ultra Ethernet, small enough to simulate every packet.

topology:
  type: topoCluster
  server: dgx-h100
  servers: 4
  layout: rail
  gpus_per_leaf: 8  # with the default of 32, one leaf would hold every GPU of the tor layout
  oversubscription: 4
  fabric: uet

jobs:
  - type: TrainingJob
    fidelity: packet
    layers: 4
    hidden_size: 1024
    sequence_length: 512
    micro_batches: 2
    tensor_parallel: 8
    pipeline_parallel: 2
