"""QoS with a shared remainder and the other orders, as wired by hand."""

from by_name import build, dragonfly

jobs = [(6, 'test_nic', {'num_messages': 8, 'message_size': '200B'}, 0), (6, 'test_nic', {'num_messages': 20, 'message_size': '72B'}, 1), (6, 'simple_patterns.incast', {'target_nids': [2], 'packets_to_send': 12, 'packet_size': '256B'}, 2)]
build(dragonfly('valiant', links=1), jobs, router={'num_vns': 3}, by_hand={'portcontrol.output_arb': 'merlin.arb.output.qos.multi', 'portcontrol.arbitration.qos_settings': '[-1, 20, -1]', 'portcontrol.arbitration.arb_vns': 'merlin.arb.base.single.roundrobin', 'portcontrol.arbitration.arb_vcs': 'merlin.arb.base.single.lru'})
