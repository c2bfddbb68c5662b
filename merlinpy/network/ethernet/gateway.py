"""The interface through which an Ethernet network reaches the other processes of a distributed run."""

from typing import Any

from mypy_extensions import i64

from merlinpy.engine.request import Request
from merlinpy.network.ethernet.frame import FrameListener, FrameReceiver
from merlinpy.network.ethernet.propagation import PropagationDelay


class ProcessGateway:
    """Every process builds the whole network, and simulates only its own switches and hosts."""

    def wrap_link(self, link: PropagationDelay) -> FrameReceiver:
        """Return the receiver of the frames for `link`, which is `link` itself unless its far end is remote."""
        raise NotImplementedError

    def share_duplex_link(self, switch_name: str, port: int) -> Any:
        """Return a `ChangeableLink` whose changes apply in all processes."""
        raise NotImplementedError

    def register_connection(self, connection: FrameListener) -> None:
        raise NotImplementedError

    def forward_request(self, connection: FrameListener, request: Request) -> None:
        """Send `request`, which was written to a byte stream, to the remote sink, ahead of its frames."""
        raise NotImplementedError

    def forward_loss(self, connection: FrameListener, request: Request | None, time: i64) -> None:
        """Have the remote sink report the loss of `request` at `time`. None means all undelivered requests."""
        raise NotImplementedError
