"""The enabled statistics of a run, and when each is started, stopped and reported."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from merlinpy.engine import params, units
from merlinpy.engine.errors import prefix_errors
from merlinpy.engine.params import boolean, declare, integer, one_of, param
from merlinpy.engine.request import NEVER
from merlinpy.engine.statistics import Accumulator, HistogramBins

if TYPE_CHECKING:
    from merlinpy.engine.event_queue import EventQueue

type Label = tuple[str, str, str]  # component, statistic and sub-id

ACCUMULATOR, HISTOGRAM, NULL = "sst.AccumulatorStatistic", "sst.HistogramStatistic", "sst.NullStatistic"
_new_tuple = tuple.__new__  # twice as fast as a named tuple's constructor, and a large run has millions of statistics


class ReportRate(NamedTuple):
    """The reporting interval in ps or in samples. If both are 0, the statistic is reported only at the end."""

    period: int = 0
    samples: int = 0


def _parse_rate(value: object) -> ReportRate:
    text = str(value).strip()
    if text.endswith(("event", "events")):
        return ReportRate(samples=units.parse_event_count(text))
    return ReportRate() if text == "0" else ReportRate(period=units.parse_period(text))


@declare
class StatisticOptions(params.Params):
    type: str = param(one_of(ACCUMULATOR, HISTOGRAM, NULL), "The kind of statistic.", ACCUMULATOR)
    rate: ReportRate = param(
        _parse_rate, "Reporting interval, as a time or an event count. A final report is always made.", "0ns"
    )
    startat: int = param(units.picoseconds, "Collect from this time on.", "0ns")
    stopat: int = param(units.picoseconds, "Collect until this time. Zero never stops.", "0ns")
    resetOnOutput: bool = param(boolean, "Clear the statistic after each report.", False)
    minvalue: int = param(integer(0, 2**61), "Lower bound of a histogram's first bin.", 0)
    binwidth: int = param(integer(1, 2**32 - 1), "The width of each bin.", 5000)
    numbins: int = param(integer(1, 1_000_000), "The number of bins.", 100)
    dumpbinsonoutput: bool = param(boolean, "Report the count of each bin.", True)
    includeoutofbounds: bool = param(boolean, "Report how many samples fell below and above the bins.", True)
    output: int = param(integer(0), "Index of the statistics output that receives the reports.", 0, internal=True)


class StatisticRow(NamedTuple):
    """One report of one statistic."""

    component: str
    statistic: str
    sub_id: str
    time_ps: int
    sum: int
    sum_of_squares: int
    samples: int
    min: int
    max: int
    histogram: dict[str, int] | None = None  # SST's histogram fields by name; None for an accumulator


class StatisticReport(NamedTuple):
    row: StatisticRow
    output: int
    order: tuple[int, ...] = ()  # sort key within a batch, independent of the process


class _Group(NamedTuple):
    """Statistics that were registered one after another, with the same options and at the same position."""

    options: StatisticOptions
    position: tuple[int, ...]
    labels: list[Label]
    accumulators: list[Accumulator]

    def create_reports(self, now: int, *order_prefix: int) -> Iterator[StatisticReport]:
        options = self.options
        suffix = options.output, order_prefix + self.position
        for label, accumulator in zip(self.labels, self.accumulators, strict=True):
            bins = accumulator.bins
            histogram = None if bins is None else _build_histogram_fields(bins, accumulator.count, options)
            row = _new_tuple(StatisticRow, (*label, now, *accumulator.get_fields(), histogram))
            yield _new_tuple(StatisticReport, (row, *suffix))

    def report_and_reset(self, now: int, *order_prefix: int) -> list[StatisticReport]:
        reports = list(self.create_reports(now, *order_prefix))
        for accumulator in self.accumulators if self.options.resetOnOutput else ():
            accumulator.clear()
        return reports


def _build_histogram_fields(bins: HistogramBins, sample_count: int, options: StatisticOptions) -> dict[str, int]:
    minimum, bin_width, bin_count = options.minvalue, options.binwidth, options.numbins
    sample_sum, sum_of_squares, binned_count, _, _ = bins.in_range.get_fields()
    fields = {"BinsMinValue": minimum, "BinsMaxValue": minimum + bin_width * bin_count - 1, "BinWidth": bin_width}
    fields |= {"TotalNumBins": bin_count, "Sum": sample_sum, "SumSQ": sum_of_squares, "NumActiveBins": len(bins.counts)}
    fields |= {"NumItemsCollected": sample_count, "NumItemsBinned": binned_count}
    if options.includeoutofbounds:
        fields |= {"NumOutOfBounds-MinValue": bins.underflow_count, "NumOutOfBounds-MaxValue": bins.overflow_count}
    if options.dumpbinsonoutput:
        for index, bin_start in enumerate(range(minimum, minimum + bin_width * bin_count, bin_width)):
            fields[f"Bin{index}:{bin_start}-{bin_start + bin_width - 1}"] = bins.counts.get(index, 0)
    return fields


class StatisticsRecorder:
    def __init__(self, get_position: Callable[[], tuple[int, ...]]) -> None:
        self._get_position = get_position
        self._accumulators: dict[Label, Accumulator] = {}  # by the label with the owner's name
        self._groups: list[_Group] = []
        self._options: dict[str, StatisticOptions] = {}
        self._last_options: tuple[dict[str, Any], StatisticOptions] | None = None  # unconverted and converted
        self._triggered_reports: list[StatisticReport] = []  # reports triggered by a sample count

    def register_statistic(
        self, owner: str, label: Label, values: dict[str, Any], event_queue: EventQueue
    ) -> Accumulator:
        """Return the accumulator of component `owner` for `label`."""
        if self._last_options is None or self._last_options[0] is not values:
            self._last_options = values, self._parse_options(label[1], values)
        options = self._last_options[1]
        if options.type == NULL:
            return Accumulator(False)
        accumulator = Accumulator(True)
        key = label if owner == label[0] else (owner, *label[1:])
        if (registered_accumulator := self._accumulators.setdefault(key, accumulator)) is not accumulator:
            return registered_accumulator
        groups, position = self._groups, self._get_position()
        if not groups or (group := groups[-1]).options is not options or group.position != position:
            groups.append(group := _Group(options, position, [], []))
        group.labels.append(label)
        group.accumulators.append(accumulator)
        if options.startat:
            accumulator.is_collecting = False
        if options.type == HISTOGRAM:
            accumulator.bins = HistogramBins(options.minvalue, options.binwidth, options.numbins)
        if options.rate.samples:
            callback = partial(
                self._handle_sample_count, _Group(options, position, [label], [accumulator]), event_queue
            )
            accumulator.set_sample_callback(options.rate.samples, callback)
        return accumulator

    def _parse_options(self, name: str, values: dict[str, Any]) -> StatisticOptions:
        options_text = repr(values)
        if options_text not in self._options:
            with prefix_errors(f"options of the statistic {name!r}"):
                self._options[options_text] = params.parse_params(StatisticOptions, values)
        return self._options[options_text]

    def _handle_sample_count(self, group: _Group, event_queue: EventQueue, time: int) -> None:
        now = event_queue.now if time < 0 else time
        self._triggered_reports += group.report_and_reset(now, now)

    def create_sample_reports(self) -> list[StatisticReport]:
        """Return one report per distinct set of options, in order of first use, to determine the output columns."""
        first_groups: dict[int, _Group] = {}
        for group in self._groups:
            first_groups.setdefault(id(group.options), group)
        return [next(group.create_reports(0)) for group in first_groups.values()]

    def get_next_time(self, after: int) -> int:
        """Return the earliest time later than `after` at which `process_due` has work."""
        times = [NEVER]
        for options in self._options.values():
            times += [time for time in (options.startat, options.stopat) if time > after]
            if period := options.rate.period:
                times.append((after // period + 1) * period)
        return min(times)

    def process_due(self, now: int) -> Iterator[StatisticReport]:
        """Start, stop and report the statistics due at `now`. Call after all events at `now` have run."""
        yield from self.pop_triggered_reports()
        for group in self._groups:
            options = group.options
            if options.rate.period and now % options.rate.period == 0:
                yield from group.report_and_reset(now, NEVER)
            if now in (options.startat, options.stopat):
                for accumulator in group.accumulators:
                    accumulator.is_collecting = now != options.stopat

    def pop_triggered_reports(self) -> list[StatisticReport]:
        """Remove and return the reports triggered by sample counts since the last call."""
        reports, self._triggered_reports = self._triggered_reports, []
        return sorted(reports, key=lambda report: report.order)

    def create_final_reports(self, now: int) -> Iterator[StatisticReport]:
        for group in sorted(self._groups, key=attrgetter("options.rate.period")):
            yield from group.create_reports(now, group.options.rate.period)
