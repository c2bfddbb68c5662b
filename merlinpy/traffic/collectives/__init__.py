"""Collective operations. Each algorithm is one schedule, which both the simulator and the cost model execute."""
