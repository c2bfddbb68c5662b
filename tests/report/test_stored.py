"""Files written by earlier releases load without loss, and their inputs give the same results."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import merlinpy
from merlinpy import routes
from merlinpy.frontends.sweeps.point import PointJob

RELEASES = [path for path in sorted(Path(__file__).parents[1].glob("stored/*")) if path.is_dir()]


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name)
def _copy_release_files(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read_json(path):
    return json.loads(Path(path).read_text("utf-8").replace("STUDY", Path.cwd().as_posix()))


def restrict_keys(current_data, stored_data):
    """Return `current_data` restricted, recursively, to the keys of `stored_data`."""
    if isinstance(stored_data, dict):
        return {key: restrict_keys(current_data[key], value) for key, value in stored_data.items()}
    return (
        [restrict_keys(*pair) for pair in zip(current_data, stored_data, strict=True)]
        if isinstance(stored_data, list)
        else current_data
    )


def test_stored_results_load_without_loss():
    paths = list(Path().rglob("*results.json"))
    assert len(paths) >= 2
    for path in paths:
        assert restrict_keys(merlinpy.load_results(path).to_dict(), read_json(path)) == read_json(path)


def test_stored_results_render_as_report():
    for path in Path().glob("*results.json"):
        merlinpy.load_results(path).save(path.with_suffix(".html"))
        assert 'data-figure="balance"' in path.with_suffix(".html").read_text("utf-8")
    assert "DijkstraController" in Path("results.html").read_text("utf-8")


def test_stored_experiments_finish():
    assert {merlinpy.run(path).status for path in Path().glob("*.yaml")} == {"finished"}


def test_experiment_gives_the_same_results():
    stored_data = {key: value for key, value in read_json("results.json").items() if key != "run"}
    earlier_defaults = {"system.addController.step": 0.25, "system.addController.tolerance": 0.3}
    results = merlinpy.run("experiment.yaml", trace_packets=["0:1"], overrides=earlier_defaults)
    current_data = restrict_keys(results.to_dict(), stored_data)
    # Earlier releases completed a trace message on arrival of its last packet's head, 20.48 ns before the tail.
    for old_row, new_row in zip(
        *(results.pop("flows") + results.pop("traces") for results in (stored_data, current_data)), strict=True
    ):
        assert new_row["finish_s"] == pytest.approx(old_row["finish_s"] + 20.48e-9, abs=1e-12)
        assert new_row["delivered_bytes"] == old_row["delivered_bytes"]
    assert current_data == stored_data


@pytest.mark.parametrize("name", ["paths.csv", "next-hops.csv"])
def test_table_is_written_back_unchanged(name):
    topo = merlinpy.topoAny()
    topo.import_graph("ring.graphml")
    routes.save(topo, routes.load(topo, name), "again.csv")
    assert Path("again.csv").read_bytes() == Path(name).read_bytes()


def test_sweep_preserves_and_reruns_point_from_earlier_release(run_command):
    job = PointJob(**read_json("store/point/job.json"))
    old_point_directory = Path("store/point").rename(f"store/{job.compute_key()}-earlier")
    timing_arguments = ("--warmup-time", "500ns", "--collect-time", "500ns")
    output_arguments = ("--store", "store", "--csv", "new.csv", "--json", "new.json")
    process = run_command("sweep", "ring.graphml", "--load", "0.1", *timing_arguments, *output_arguments, "--resume")
    assert "1 run, 0 reused" in process.stderr and len(list(Path("store").glob(f"{job.compute_key()}-*"))) == 2
    assert merlinpy.load_results(old_point_directory / "results.json").loads[0].offered == 0.1
    stored_data, current_data = (
        list(csv.DictReader(Path(name).read_text("utf-8").splitlines())) for name in ("sweep.csv", "new.csv")
    )
    assert restrict_keys(current_data, stored_data) == stored_data
    assert restrict_keys(read_json("new.json"), read_json("sweep.json"))["rows"] == read_json("sweep.json")["rows"]
