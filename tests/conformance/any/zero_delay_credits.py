"""Credits that reach the endpoints without delay, with two jobs and one-flit buffers."""
import os

import sst
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *

router = hr_router()
router.link_bw = '40Gb/s'
router.xbar_bw = '50.0Gb/s'
router.flit_size = '64B'
router.input_latency = '500ps'
router.output_latency = '0ns'
router.input_buf_size = '64B'
router.output_buf_size = '3kB'
router.num_vns = 1
router.xbar_arb = 'merlin.xbar_arb_lru'
topo = topoAny()
topo.router = router
topo.topo_name = 'graph'
topo.link_latency = '1ns'
topo.host_link_latency = '0ns'
topo.routing_mode = 'source_routing'
topo.source_routing_algo = 'UGAL_THRESHOLD'
topo.vcs_per_vn = 12
topo.vn_ugal_num_valiant = 5
topo.import_graph(os.path.join(os.path.dirname(__file__), 'zero_delay_credits.graphml'))
table = topo.calculate_routing_table()
system = System()
system.setTopology(topo)
job = OfferedLoadJob(0, 15)
job.offered_load = [0.5, 0.5, 0.25]
job.link_bw = '40Gb/s'
job.message_size = '63B'
job.warmup_time = '718ns'
job.collect_time = '718ns'
job.drain_time = '2154ns'
job.pattern = UniformTarget()
nic = EndpointNIC(use_reorderLinkControl=False, topo=topo)
nic.link_bw = '40Gb/s'
nic.input_buf_size = '4MB'
nic.output_buf_size = '3kB'
nic.addPlugin('sourceRoutingPlugin', routing_table=table, path_selection_algorithm='weighted_round_robin')
job.network_interface = nic
system.allocateNodes(job, 'random', 7)
job = OfferedLoadJob(1, 2)
job.offered_load = [0.8, 1.0, 0.25]
job.link_bw = '40Gb/s'
job.message_size = '63B'
job.warmup_time = '359ns'
job.collect_time = '718ns'
job.drain_time = '71ns'
job.pattern = ShiftTarget()
job.pattern.shift = 1
nic = EndpointNIC(use_reorderLinkControl=False, topo=topo)
nic.link_bw = '40Gb/s'
nic.input_buf_size = '4MB'
nic.output_buf_size = '3kB'
nic.addPlugin('sourceRoutingPlugin', routing_table=table, path_selection_algorithm='random_weighted')
job.network_interface = nic
system.allocateNodes(job, 'linear')
system.build()
