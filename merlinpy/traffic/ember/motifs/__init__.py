"""Motifs: the rank programs that `addMotif` accepts. A subclass of Motif is registered under its class name."""

from merlinpy.traffic.ember.motifs import (  # noqa: F401
    amr,
    bfs,
    cmt,
    fft,
    halos,
    lqcd,
    point_to_point,
    polling,
    random_traffic,
    sirius,
    triangles,
    unstructured,
    wavefronts,
)
from merlinpy.traffic.ember.motifs.base import Motif, parse_motif
from merlinpy.traffic.ember.motifs.collective import Init, Null

__all__ = ["Init", "Motif", "Null", "parse_motif"]
