"""Congestion management that sets in early and forgets senders soon."""

from by_name import build, dragonfly

jobs = [(18, 'simple_patterns.incast', {'target_nids': [3, 10], 'packets_to_send': 15, 'packet_size': '128B'}, 0)]
build(dragonfly('adaptive-local'), jobs, router={'enable_congestion_management': True, 'cm_incast_threshold': 3, 'cm_outstanding_threshold': '512B'}, by_hand={'portcontrol.mtu': '64B', 'link_bw:host': '3GB/s'}, statistics=True)
