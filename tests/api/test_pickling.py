"""Pickles and shallow copies of script objects."""

import copy
import pickle
from pathlib import Path

import pytest

import merlinpy as m

TOPOLOGIES = Path(__file__).parents[2] / "topologies"


@pytest.mark.parametrize(
    "name",
    [
        "dragonfly-adversarial",
        "fattree-ethernet",
        "llm-small-32",
        "machine-collectives",
        "regular36-controller",
        "torus-collectives",
    ],
)
def test_pickled_system_gives_the_same_results(name, monkeypatch):
    systems, build = [], m.System.build
    monkeypatch.setattr(m.System, "build", lambda system: systems.append(system) or build(system))
    expected_results = m.run(TOPOLOGIES / f"{name}.yaml", stop_at="300ns")
    assert pickle.loads(pickle.dumps(systems[0])).run("300ns") == expected_results


def test_shallow_copy_keeps_the_attributes():
    router = m.hr_router(link_bw="1Gb/s")
    router_copy = copy.copy(router)
    router.link_bw = "2Gb/s"
    assert router_copy.link_bw == "1Gb/s"
