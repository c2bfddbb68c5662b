"""The figures of training jobs."""

from merlinpy import System, TrainingJob, topoCluster
from merlinpy.report import RunReport
from merlinpy.report.base import prepare_outputs
from merlinpy.report.results.ranks import ITERATION_PARTS
from merlinpy.report.sweep import SweepReport


def run_training():
    system = System(topology=topoCluster(servers=2, gpus_per_server=2))
    system.allocateNodes(TrainingJob(0, 4, layers=1, hidden_size=64, sequence_length=32), "linear")
    return system.run()


def test_a_sweep_stacks_the_parts_of_each_iteration():
    rows = [
        dict.fromkeys(ITERATION_PARTS, 0.0)
        | {"topology.layout": layout, "iteration_s": 3 + data_s, "compute_s": 3, "exposed_data_s": data_s}
        for layout, data_s in (("rail", 1), ("tor", 2))
    ]
    figure = SweepReport([*rows, {"topology.layout": "failed"}], ["topology.layout"]).figure()
    (axes,), (legend,) = figure.axes, figure.legends
    assert axes.get_xlabel() == "Iteration time (s)"
    assert [label.get_text() for label in axes.get_yticklabels()] == ["rail", "tor"]
    assert [bar.get_x() + bar.get_width() for bar in axes.containers[-1]] == [4, 5]
    assert [text.get_text() for text in legend.get_texts()] == ["compute", "exposed data"]


def test_the_timeline_of_ranks_is_saved_by_name(tmp_path):
    with prepare_outputs(plots=[f"ranks={tmp_path / 'ranks.svg'}"]) as write_report:
        write_report(RunReport(run_training()))
    assert "<svg" in (tmp_path / "ranks.svg").read_text()
