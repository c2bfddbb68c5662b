"""Exports of `sst.ember`: MPI motifs on a host and NIC model. The import registers the platform firefly-defaults."""

from merlinpy.api.sst.ember_job import BasicNicConfiguration, EmberMPIJob, EmberNullJob, FireflyHades
from merlinpy.traffic.ember.motifs import Motif
from merlinpy.traffic.ember.mpi_request import ANY

__all__ = ["ANY", "BasicNicConfiguration", "EmberMPIJob", "EmberNullJob", "FireflyHades", "Motif"]
