"""SST's statistics outputs: CSV, JSON, a text file and the console."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from itertools import batched, groupby
from operator import attrgetter
from typing import Any, ClassVar, TextIO

from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.graph import ComponentGraph
from merlinpy.engine.io.output import escape_csv_cell, write_atomically
from merlinpy.engine.params import boolean, declare, param
from merlinpy.engine.recorder import StatisticReport, StatisticRow

_ACCUMULATOR_FIELDS = ("Sum.u64", "SumSQ.u64", "Count.u64", "Min.u64", "Max.u64")
_BATCH_ROWS = 1024
_U32_FIELDS = ("BinWidth", "TotalNumBins", "NumActiveBins")


def _reject_compression(value: object) -> bool:
    if boolean(value):
        raise ConfigError("merlinpy does not compress statistics. Remove the option.")
    return False


@declare
class OutputOptions(params.Params):
    filepath: str | None = param(str, "Output file. The console output ignores it.", None)
    separator: str = param(str, "Column separator of a CSV file.", ", ")
    outputtopheader: bool | None = param(boolean, "Write a header row. Default: only for CSV.", None)
    outputinlineheader: bool = param(boolean, "In text output, precede each value with its name.", True)
    outputsimtime: bool | None = param(boolean, "Write the simulated time. Default: only for files.", None)
    outputrank: bool | None = param(boolean, "Write the MPI rank, always 0. Default: only for files.", None)
    compressed: bool = param(_reject_compression, "Must be false.", False)


def _get_fields(row: StatisticRow) -> dict[str, int]:
    """Return the row's values keyed by SST's field names, which end in their C type."""
    if row.histogram is None:
        return dict(zip(_ACCUMULATOR_FIELDS, row[4:9], strict=True))
    return {f"{name}.{'u32' if name in _U32_FIELDS else 'u64'}": value for name, value in row.histogram.items()}


def _get_statistic_type(row: StatisticRow) -> str:
    return "Accumulator" if row.histogram is None else "Histogram"


class _Writer:
    DEFAULT_FILE: ClassVar[str] = ""  # default file name; empty for the console

    def __init__(self, file: TextIO, options: OutputOptions, columns: list[str]) -> None:
        self._file = file
        self._options = options
        self._columns = columns
        column_flags = {"SimTime": options.outputsimtime, "Rank": options.outputrank}
        self._prefix_columns = [
            name for name, flag in column_flags.items() if (self.DEFAULT_FILE if flag is None else flag)
        ]

    def _get_prefix_fields(self, row: StatisticRow) -> dict[str, int]:
        return {name: row.time_ps if name == "SimTime" else 0 for name in self._prefix_columns}

    def write_header(self) -> None:
        pass

    def write_rows(self, rows: list[StatisticRow]) -> None:
        self._file.write("".join(map(self._format_row, rows)))

    def _format_row(self, row: StatisticRow) -> str:
        raise NotImplementedError

    def write_footer(self) -> None:
        pass


class _ConsoleWriter(_Writer):
    def write_header(self) -> None:
        if self._options.outputtopheader:
            print("Component.Statistic", *self._prefix_columns, *self._columns, "", sep="; ", file=self._file)

    def _format_row(self, row: StatisticRow) -> str:
        has_names = self._options.outputinlineheader
        field_items = (self._get_prefix_fields(row) | _get_fields(row)).items()
        values_text = "".join(f"{name} = {value}; " if has_names else f"{value}; " for name, value in field_items)
        indent, name = "" if self.DEFAULT_FILE else " ", ".".join(filter(None, row[:3]))
        return f"{indent}{name} : {_get_statistic_type(row)} : {values_text}\n"


class _TextWriter(_ConsoleWriter):
    DEFAULT_FILE = "StatisticOutput.txt"


class _CsvWriter(_Writer):
    DEFAULT_FILE = "StatisticOutput.csv"

    def write_header(self) -> None:
        separator = self._options.separator
        self._escape_cell = lru_cache(1024)(partial(escape_csv_cell, separator=separator))
        column_count = 4 + len(self._prefix_columns) + len(self._columns)
        self._line_format = separator.replace("%", "%%").join(["%s"] * column_count) + "\n"
        # The format of an accumulator's labels, time and values. "%.0s" discards the time.
        cells = ["%s"] * 3 + ["Accumulator" + ("" if "SimTime" in self._prefix_columns else "%.0s")]
        cells += ["%d" if name == "SimTime" else "0" for name in self._prefix_columns] + ["%d"] * len(
            _ACCUMULATOR_FIELDS
        )
        self._accumulator_format = separator.replace("%", "%%").join(cells) + "\n"
        self._has_only_accumulators = tuple(self._columns) == _ACCUMULATOR_FIELDS
        if self._options.outputtopheader is not False:
            column_names = ["ComponentName", "StatisticName", "StatisticSubId", "StatisticType", *self._prefix_columns]
            self._file.write(separator.join(column_names + (self._columns or [""])) + "\n")

    def _format_row(self, row: StatisticRow) -> str:
        escape_cell = self._escape_cell
        labels = escape_cell(row.component), escape_cell(row.statistic), escape_cell(row.sub_id)
        if self._has_only_accumulators and row.histogram is None:
            return self._accumulator_format % (labels + row[3:9])
        fields = _get_fields(row)
        values = [*self._get_prefix_fields(row).values(), *[fields.get(name, 0) for name in self._columns]]
        return self._line_format % (*labels, _get_statistic_type(row), *values)


class _JsonWriter(_Writer):
    """As in SST, consecutive reports of one component form one JSON object, and values are unnamed."""

    DEFAULT_FILE = "StatisticOutput.json"

    def write_header(self) -> None:
        self._file.write('{"components": [')
        self._current_object: dict[str, Any] = {}

    def _format_row(self, row: StatisticRow) -> str:
        """Return the text of the previous object, if `row` starts a new one."""
        text = ""
        time_ps = row.time_ps if "SimTime" in self._prefix_columns else None
        if (self._current_object.get("name"), self._current_object.get("simtime")) != (row.component, time_ps):
            text = f"{json.dumps(self._current_object)},\n" if self._current_object else "\n"
            time_field = {} if time_ps is None else {"simtime": time_ps}
            self._current_object = {"name": row.component, **time_field, "statistics": []}
        self._current_object["statistics"].append({"stat": row.statistic, "values": list(_get_fields(row).values())})
        return text

    def write_footer(self) -> None:
        self._file.write(f"{json.dumps(self._current_object) if self._current_object else ''}\n]}}\n")


_OUTPUTS: dict[str, type[_Writer]] = {
    "sst.statOutputConsole": _ConsoleWriter,
    "sst.statOutputCSV": _CsvWriter,
    "sst.statOutputJSON": _JsonWriter,
    "sst.statOutputTXT": _TextWriter,
}


def _resolve_output(name: str, values: dict[str, Any]) -> tuple[type[_Writer], OutputOptions]:
    writer_class = next((cls for output_name, cls in _OUTPUTS.items() if output_name.lower() == name.lower()), None)
    if writer_class is None:
        raise ConfigError(f"merlinpy has no statistics output {name!r}. {suggest_name(name, _OUTPUTS)}")
    with prefix_errors(f"options of {name}"):
        return writer_class, params.parse_params(OutputOptions, values)


@contextmanager
def open_statistics_writer(
    graph: ComponentGraph, samples: list[StatisticReport]
) -> Iterator[Callable[[Iterable[StatisticReport]], None]]:
    """Yield a function that writes reports to the configured outputs. `samples` determine the columns."""
    writers: list[_Writer] = []
    output_paths: set[str] = set()
    with ExitStack() as exit_stack:
        for index, output in enumerate([(graph.statistic_output, graph.statistic_options), *graph.group_outputs]):
            writer_class, options = _resolve_output(*output)
            file = sys.stdout
            if writer_class.DEFAULT_FILE:
                path = os.path.join(graph.output_directory, options.filepath or writer_class.DEFAULT_FILE)
                if os.path.realpath(path) in output_paths:
                    raise ConfigError(f"two statistics outputs write to {path}. Give each a filepath of its own.")
                output_paths.add(os.path.realpath(path))
                with suppress(OSError):  # write_atomically reports a missing directory
                    os.makedirs(graph.output_directory, exist_ok=True)
                file = exit_stack.enter_context(write_atomically(path))
            columns = dict.fromkeys(
                name for row, output_index, _ in samples if output_index == index for name in _get_fields(row)
            )
            writers.append(writer_class(file, options, list(columns)))
            writers[-1].write_header()

        def write_reports(reports: Iterable[StatisticReport]) -> None:
            for output_index, output_reports in groupby(reports, attrgetter("output")):
                for batch in batched(output_reports, _BATCH_ROWS, strict=False):
                    writers[output_index].write_rows([report.row for report in batch])

        yield write_reports
        for writer in writers:
            writer.write_footer()
