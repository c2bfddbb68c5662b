"""Three streams in a circle."""

from by_name import build, single

jobs = [(6, 'pt2pt_test', {'src': [0, 1, 5], 'dest': [5, 0, 1], 'stream_delays': '[0ns, 30ns, 100ns]', 'packets_to_send': 30}, 0)]
build(single(6), jobs)
