"""Jobs from ElastiSim's application models, run on a SimGrid platform at the level of flows."""

from merlinpy.platforms.applications.batch_system import BatchSystem
from merlinpy.platforms.applications.jobs import Job, load_jobs
from merlinpy.platforms.applications.model import Application
from merlinpy.platforms.applications.nodes import Machine
from merlinpy.platforms.applications.results import JobResults
from merlinpy.platforms.applications.run import run_jobs
from merlinpy.platforms.applications.schedulers import EasyBackfilling, Fcfs, Scheduler

__all__ = [
    "Application",
    "BatchSystem",
    "EasyBackfilling",
    "Fcfs",
    "Job",
    "JobResults",
    "Machine",
    "Scheduler",
    "load_jobs",
    "run_jobs",
]
