"""Congestion management slows an incast beside another job."""

from by_name import build, dragonfly

jobs = [(12, 'simple_patterns.incast', {'target_nids': [0], 'packets_to_send': 25, 'packet_size': '256B'}, 0), (6, 'test_nic', {'num_messages': 3, 'message_size': '72B'}, 0)]
build(dragonfly(), jobs, router={'enable_congestion_management': True})
