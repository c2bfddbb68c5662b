"""trafficgen with its own LinkControl, a slow clock and drawn pauses."""

import sst
from by_name import build, dragonfly

jobs = [(18, 'trafficgen', {'PacketDest.pattern': 'Uniform', 'PacketDest.RangeMin': 0, 'PacketDest.RangeMax': 18, 'PacketDelay.pattern': 'Uniform', 'PacketDelay.RangeMax': 5, 'packet_size': '100B', 'packets_to_send': 40, 'message_rate': '700MHz', 'link_bw': '3GB/s'}, None)]
build(dragonfly(), jobs, statistics=True)
sst.setProgramOption("stop-at", "1us")  # SST would end with packets in flight
