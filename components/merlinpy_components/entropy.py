"""Packet spraying by entropy values, in the style of Ultra Ethernet."""

import random
from collections import defaultdict, deque
from typing import Any, ClassVar

from merlinpy import EndpointNIC, NICplugin, Params, Request, Statistic, convert, declare, param


@declare
class SprayParams(Params):
    mode: str = param(
        convert.one_of("oblivious", "recycle"),
        "oblivious draws a value for each packet. recycle reuses the values of packets with low delay.",
        "recycle",
    )
    entropies: int = param(convert.integer(1, 1 << 16), "Number of distinct entropy values.", 256)
    slack: float = param(
        convert.positive(convert.number), "A delay is low if it exceeds the minimum by at most this fraction.", 1
    )
    ack_size: int = param(convert.positive(convert.bits), "Size of the packet that returns a value.", "8B")
    seed: int = param(convert.integer(0), "Seed of the entropy generator.", 0)


class EntropySprayer(NICplugin):
    """Gives each packet an entropy value, which ECMP routers hash, so that one flow uses many paths.

    In recycle mode, the receiver returns the value of each low-delay packet, and the sender draws a new value only if
    no returned value is queued. Values that hash to congested or failed links are not returned.
    """

    Params: ClassVar[Any] = SprayParams
    STATISTICS: ClassVar[dict[str, Statistic]] = {
        "recycled": Statistic("packets", "Packets sent with a returned value.")
    }

    def prepare(self) -> None:
        self.rng = random.Random(f"{self.params.seed} {self.name}")
        self.returned_entropies: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=self.params.entropies))
        self.min_delays: dict[tuple[int, int], int] = {}  # minimum delay in ps, keyed by (source, size in bits)
        self.recycled_statistic = self.statistic("recycled")

    def process_outgoing(self, request: Request, vn: int) -> Request | None:
        entropies = self.returned_entropies[request.dest]
        request.entropy = entropies[0] if entropies else self.rng.randrange(self.params.entropies)
        return request

    def packet_sent(self, request: Request, vn: int) -> None:
        if entropies := self.returned_entropies[request.dest]:
            entropies.popleft()
            self.recycled_statistic.add(1)

    def process_incoming(self, request: Request, vn: int) -> Request | None:
        if self.params.mode == "recycle":
            delay, delay_key = self.now - request.injected, (request.src, request.size_in_bits)
            self.min_delays[delay_key] = min(delay, self.min_delays.get(delay_key, delay))
            if delay <= (1 + self.params.slack) * self.min_delays[delay_key]:
                ack = Request(request.src, request.dest, self.params.ack_size)
                ack.entropy = request.entropy
                self.send_control(ack, vn)
        return request

    def control_received(self, request: Request, vn: int) -> None:
        self.returned_entropies[request.src].append(request.entropy)


class EntropyNIC(EndpointNIC):
    """A NIC with an EntropySprayer, whose `mode`, `entropies` and `slack` it takes, for routers that use ECMP.

    Packets can arrive out of order. Wrap the NIC in a ReorderLinkControl if the job needs in-order delivery.
    """

    def __init__(
        self, mode: str | None = None, entropies: int | None = None, slack: float | None = None, **attributes: Any
    ) -> None:
        super().__init__(**attributes)
        self.addPlugin(EntropySprayer, mode=mode, entropies=entropies, slack=slack)
