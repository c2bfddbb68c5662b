"""bisection_test with its own LinkControl."""

from by_name import build, dragonfly

jobs = [(18, 'bisection_test', {'packet_size': '100B', 'packets_to_send': 20, 'buffer_size': '2kB', 'link_bw': '3GB/s'}, None)]
build(dragonfly(), jobs)
