"""shift_nic, with packets out of order."""

from by_name import build, dragonfly

jobs = [(18, 'shift_nic', {'shift': 7, 'packets_to_send': 40, 'link_bw': '1GB/s'}, 0)]
build(dragonfly('valiant'), jobs)
