"""Each group of ports has its own settings."""

from by_name import build, dragonfly

jobs = [(18, 'test_nic', {'num_messages': 3, 'message_size': '72B'}, 0)]
build(dragonfly('ugal'), jobs, by_hand={'link_bw:global': '1.5GB/s', 'link_bw:host': '3GB/s', 'input_latency:global': '150ns', 'output_latency:group': '3ns', 'input_latency:host': '7ns', 'input_buf_size:global': '256B', 'output_buf_size:group': '160B', 'input_buf_size:host': '512B'})
