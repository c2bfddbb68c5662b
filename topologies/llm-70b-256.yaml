format: 1
description: One training iteration of a 70B model on 256 GPUs, with tensor, pipeline, data and expert parallelism.

topology:
  type: topoCluster
  server: dgx-h100  # eight GPUs, each with 450 GB/s to the scale-up switch and a 400 Gb/s NIC
  servers: 32
  layout: rail
  oversubscription: 1

jobs:
  - type: TrainingJob
    fidelity: flow
    layers: 80
    layer_parameters: 856M
    hidden_size: 8192
    sequence_length: 4096
    bytes_per_value: 2
    micro_batches: 8
    flops: 500Tflop/s
    attention_flops: false
    tensor_parallel: 8
    pipeline_parallel: 4  # data_parallel is the remaining factor: 8 on 32 servers
    expert_parallel: 8
    expert_interval: 2
    library:  # plain rings; without this key, NCCL's choice of algorithm and its overheads apply
      type: Nccl
      algorithm: ring
      overheads: false
