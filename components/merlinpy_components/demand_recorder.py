"""A NIC plug-in that records the endpoint-to-endpoint traffic matrix."""

import csv
import os
from collections import Counter
from typing import Any, ClassVar

from merlinpy import ConfigError, NICplugin, Params, Request, convert, declare, param


def parse_csv_path(value: Any) -> str:
    path = os.fspath(value)
    if not path.lower().endswith(".csv") or not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"{path!r} must be a .csv file in an existing directory.")
    return str(path)


@declare
class RecorderParams(Params):
    file: str | None = param(parse_csv_path, "A CSV file to write at the end, which MatrixTarget can read.", None)
    start: int = param(convert.picoseconds, "Packets sent before this time are not counted.", "0ns")


class DemandRecorder(NICplugin):
    """Counts the bits sent between each pair of a job's endpoints. After the run, `matrix()` returns the counts."""

    Params: ClassVar[Any] = RecorderParams

    def prepare(self) -> None:
        self.sent_bits: Counter[int] = Counter()  # bits sent, keyed by destination endpoint
        if self.nic.job() is not self.instances[0].nic.job():
            raise ConfigError("each job needs a DemandRecorder of its own.")

    def packet_sent(self, request: Request, vn: int) -> None:
        if self.now >= self.params.start:
            self.sent_bits[request.dest] += request.size_in_bits

    def finish(self) -> None:
        if self.params.file and self is self.instances[0]:
            with open(self.params.file, "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("src_endpoint", "dst_endpoint", "demand"), *self.rows()])

    def rows(self) -> list[tuple[int, int, int]]:
        """Return (source, destination, bits) for each pair with traffic."""
        return sorted(
            (instance.nic.endpoint_id(), *item) for instance in self.instances for item in instance.sent_bits.items()
        )

    def matrix(self) -> Any:
        """Return the bit counts as a numpy array indexed by [source, destination]."""
        import numpy as np

        matrix = np.zeros((len(self.instances),) * 2, np.int64)
        for source, destination, bit_count in self.rows():
            matrix[source, destination] = bit_count
        return matrix
