"""An incast on two targets beside one without end."""

from by_name import build, dragonfly

jobs = [(8, 'simple_patterns.incast', {'target_nids': [0, 3], 'packets_to_send': 12, 'packet_size': '100B', 'delay_start': '55ns'}, 0), (10, 'simple_patterns.incast', {'target_nids': [2], 'packets_to_send': -1}, 0)]
build(dragonfly(), jobs)
