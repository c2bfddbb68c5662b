"""A platform file, and a job placed by each method."""

import sst
from _common import ROUTER, record
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *

PlatformDefinition.loadPlatformFile("_platform")
PlatformDefinition.setCurrentPlatform("small")
System.addAllocationFunction("last", lambda free, count: (sorted(free)[-count:], sorted(free)[:-count]))
system = System()
ways = [("interval", 1, 5, 2), ("indexed", [7, 0, 3]), ("random", 4), ("random-linear",), ("last",), ("linear",)]
for job_id, way in enumerate(ways):
    job = TestJob(job_id, 3)
    job.num_messages = 2
    system.allocateNodes(job, *way)
    print(way[0], job._nid_map)
system.build()
