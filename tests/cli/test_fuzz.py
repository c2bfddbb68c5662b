"""Every reader either succeeds or raises ConfigError on mutated input."""

import contextlib
import random
import re
from pathlib import Path

import pytest

import merlinpy
from merlinpy.applications import Job, run_jobs
from merlinpy.engine import units
from merlinpy.frontends.days.config_file import read_config
from merlinpy.frontends.experiment.yaml_tree import expand_aliases, read_yaml
from merlinpy.frontends.sweeps import values
from merlinpy.platforms.applications.formulas import evaluate_formula
from merlinpy.traffic.ember.motifs.base import parse_motif

ROOT = Path(__file__).parents[2]
DAYS = "topologies/fattree-days.toml"
NUMBERS = ["0", "-1", "0.5", "1e-320", "1e308", "1e999", "nan", str(2**63), "9" * 400, "9" * 5000, "²", "٣"]
TOKENS = ["", "[]", "{}", "[" * 2000, "null", "true", '"', "\0", "\n", "é", "&a;", "*a", "(", ",", "..", "="]


def generate_mutants(text):
    """Yield copies of `text` in which one number or word is replaced by an edge-case token."""
    rng = random.Random(0)
    for pattern, replacements in ((r"\d+(\.\d+)?", NUMBERS), (r"\w+", TOKENS)):
        matches = list(re.finditer(pattern, text))
        for replacement in replacements:
            for match in rng.sample(matches, min(len(matches), 3)):
                yield text[: match.start()] + replacement + text[match.end() :]


def run_model(path):
    run_jobs(ROOT / "examples/applications/cluster.xml", Job(path, 3))


FILES = {
    "topologies/machine.xml": lambda path: merlinpy.load_platform(path).transfer_times([("node11", "files", 1e9)]),
    "examples/applications/solver.json": run_model,
    "topologies/torus-collectives.yaml": lambda path: expand_aliases(read_yaml(path)),
    DAYS: read_config,
}
TEXTS = {
    "1.5e3 GHz": units.parse_period,
    "12.5e1 Gb/s": units.bits_per_second,
    "load=1,0.1..0.9:0.2,{a: 2}": values.parse_axis,
    "name: load=0.5 shape=[1,2]": values.parse_case,
    "roundn(2 ^ 3, 1) % 4 > 1 ? logn(8, 2) : 5": lambda text: evaluate_formula(text, {}),
    "FFT3D npRow=2 nx=8 fwd_fft1=1.5": lambda text: parse_motif(text, 4, print),
    "flow_set.0.flow_count=4": lambda text: read_config(str(ROOT / DAYS), [text]),
}


@pytest.mark.parametrize("sample", FILES)
def test_mutated_files_raise_only_config_error(tmp_path, sample):
    FILES[sample](str(ROOT / sample))
    path = tmp_path / Path(sample).name
    for mutated_text in generate_mutants((ROOT / sample).read_text(encoding="utf-8")):
        path.write_text(mutated_text, encoding="utf-8")
        with contextlib.suppress(merlinpy.ConfigError):
            FILES[sample](str(path))


@pytest.mark.parametrize("sample", TEXTS)
def test_mutated_values_raise_only_config_error(sample):
    TEXTS[sample](sample)
    for mutated_text in generate_mutants(sample):
        with contextlib.suppress(merlinpy.ConfigError):
            TEXTS[sample](mutated_text)
