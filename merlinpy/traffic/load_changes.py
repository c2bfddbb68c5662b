"""Changes the offered load of a job while its run is paused."""

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.traffic.measurement import Measurement
from merlinpy.traffic.offered_load import OfferedLoad


class LoadChanger:
    """Keeps each measurement's `load` equal to the mean offered load over its collection window."""

    def __init__(self, sources: list[OfferedLoad]) -> None:
        self._sources = sources
        self._current_loads: dict[Measurement, float] = {}

    def set_load(self, now: int, load: float) -> None:
        """Offer `load` from `now` (ps) until the next load of the job's list begins. Zero stops the sources."""
        if load < 0:
            raise ConfigError(f"the load must be 0 or more, not {load}.")
        gap = self._compute_gap(load)
        first_source = self._sources[0]
        measurement = first_source.get_measurement()
        previous_load = self._current_loads.get(measurement, measurement.load)
        start, end = int(measurement.start), int(measurement.end)
        remaining_fraction = min(max((end - now) / (end - start), 0), 1)
        mean_load = max(round(measurement.load + (load - previous_load) * remaining_fraction, 12), 0)
        measurement.gap = self._compute_gap(mean_load)
        measurement.load = mean_load
        self._current_loads[measurement] = load
        for source in self._sources:
            source.change_gap(max(now, int(measurement.load_start)), gap)
        if start < now < end:
            job_id = first_source.nic.job().job_id
            first_source._context.run_context.add_note(
                f"The load of job {job_id} changed within a collection window, so 'offered' is the window's mean."
            )

    def _compute_gap(self, load: float) -> int:
        params = self._sources[0].params
        return units.compute_packet_gap(params.message_size, params.link_bw, load) if load else units.MAX_TIME
