"""The return value of a run, with methods to save, plot and load it."""

import json
import os
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.report.results.model import RunData

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(RunData):
    """The results of a run. Attributes have the names of the JSON keys."""

    __slots__ = ()

    def __repr__(self) -> str:
        from merlinpy.report.results.summary import format_summary

        return format_summary(self)

    def _repr_html_(self) -> str:
        from merlinpy.report.results.summary import format_summary_html

        return format_summary_html(self)

    def save(self, path: str | os.PathLike[str], figure: str | None = None) -> None:
        """Write the results (.json), the report (.html) or one figure (.svg, .pdf or .png), by `path`'s extension."""
        from merlinpy.engine.io.output import write_atomically

        if os.fspath(path).lower().endswith(".json"):
            with write_atomically(path) as output_file:
                output_file.writelines(self.iterate_json())
        else:
            from merlinpy.report.run import RunReport

            RunReport(self).save(path, figure)

    def figure(self, name: str | None = None) -> Figure:
        """Return the report's figure `name` as a matplotlib figure."""
        from merlinpy.report.run import RunReport

        return RunReport(self).figure(name)

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Results:
        """Deserialize the output of `to_dict`."""
        from merlinpy.report.results.files import deserialize_results

        return deserialize_results(Results, data)


def load_results(path: str | os.PathLike[str]) -> Results:
    """Read the results from a file that `--json` or `Results.save` wrote."""
    try:
        with open(path, "rb") as file:
            return Results.from_dict(json.load(file))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON: {error}. Give a file that `merlinpy run --json` wrote.") from None
