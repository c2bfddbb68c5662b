"""Two incasts on virtual networks with unequal shares."""

from by_name import build, dragonfly

jobs = [(9, 'simple_patterns.incast', {'target_nids': [0, 4], 'packets_to_send': 12, 'packet_size': '256B'}, 0), (9, 'simple_patterns.incast', {'target_nids': [1], 'packets_to_send': 20, 'packet_size': '96B'}, 1)]
build(dragonfly('ugal', links=1), jobs, router={'num_vns': 2, 'qos_settings': [70, 30]})
