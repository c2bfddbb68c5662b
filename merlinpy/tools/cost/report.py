"""A ranking of algorithms, as objects, text and JSON."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from merlinpy.engine.io.text_table import format_text_table
from merlinpy.engine.units import format_size, format_time
from merlinpy.report.results.collectives import format_algorithm


@dataclass(slots=True)
class Cost:
    """Times are in seconds: `time_s` = `alpha_s` + `beta_s` + `gamma_s` - `hidden_s`, the overlapped time."""

    algorithm: str
    options: dict[str, Any]
    time_s: float
    alpha_s: float
    beta_s: float
    gamma_s: float
    hidden_s: float
    rounds: int
    simulated_s: float | None = None


@dataclass(slots=True, repr=False)
class Ranking:
    """Costs in order of increasing time. `ranking["ring"]` is the cost of that algorithm."""

    operation: str
    ranks: int
    size_bytes: int
    costs: list[Cost]

    @property
    def best(self) -> Cost:
        return self.costs[0]

    def __iter__(self) -> Iterator[Cost]:
        return iter(self.costs)

    def __getitem__(self, key: int | str) -> Cost:
        return self.costs[key] if isinstance(key, int) else {cost.algorithm: cost for cost in self.costs}[key]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        columns = {
            "Algorithm": [format_algorithm(cost.algorithm, cost.options) for cost in self],
            "Time": [_format_seconds(cost.time_s) or "0 s" for cost in self],
            "alpha": [_format_seconds(cost.alpha_s) for cost in self],
            "beta": [_format_seconds(cost.beta_s) for cost in self],
            "gamma": [_format_seconds(cost.gamma_s) for cost in self],
            "Overlap": [_format_seconds(cost.hidden_s) for cost in self],
            "Rounds": [f"{cost.rounds:,}" for cost in self],
            "Simulated": [_format_seconds(cost.simulated_s) for cost in self],
            "Model error": [f"{cost.time_s / cost.simulated_s - 1:+.1%}" if cost.simulated_s else "" for cost in self],
        }
        size_text = f" of {format_size(8 * self.size_bytes)}" if self.size_bytes else ""
        visible_columns = ([title, *cells] for title, cells in columns.items() if any(cells))
        table_text = format_text_table(list(zip(*visible_columns, strict=True)), is_numeric=True)
        return f"{self.operation}{size_text} on {self.ranks:,} ranks\n{table_text}"


def _format_seconds(seconds: float | None) -> str:
    return format_time(seconds * 10**12) if seconds else ""
