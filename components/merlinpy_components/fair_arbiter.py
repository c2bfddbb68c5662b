"""A crossbar arbiter with per-source fairness."""

from collections import Counter
from typing import Any

from merlinpy import Arbiter, Request


class SourceFairArbiter(Arbiter):
    """Divides each output's bandwidth equally among source endpoints, regardless of their input ports.

    This is start-time fair queueing. Endpoints of different jobs that have the same id count as one.
    """

    def prepare(self) -> None:
        self.virtual_time: Counter[int] = Counter()  # virtual time in flits, keyed by output port
        self.finish_tags: Counter[tuple[int, int]] = Counter()  # in flits, keyed by (output port, source)

    def rank(self, request: Request) -> int:
        """Return the source's lead over the output's virtual time, in flits. Idle sources accumulate no credit."""
        return max(self.finish_tags[request.output, request.src] - self.virtual_time[request.output], 0)

    def arbitrate(self, crossbar: Any) -> None:
        for request in sorted(crossbar.candidates(), key=lambda request: (self.rank(request), request.injected)):
            if crossbar.grant(request):
                self.virtual_time[request.output] += self.rank(request)
                self.finish_tags[request.output, request.src] = self.virtual_time[request.output] + request.flits
