"""Jobs placed in blocks of nodes."""

import sst
from _common import ROUTER, record
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *

PlatformDefinition.loadPlatformFile("_platform")
PlatformDefinition.setCurrentPlatform("small")
PlatformDefinition.getCurrentPlatform().addParamSet("system", {"allocation_block_size": 3})
system = System()
for job_id, way in enumerate([("random", 9), ("interval", 0, 2), ("linear",)]):
    job = TestJob(job_id, 6)
    job.num_messages = 2
    system.allocateNodes(job, *way)
    print(way[0], job._nid_map)
system.build()
record()
