"""Segments messages into packets."""

from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.request import Request
from merlinpy.network.nics.interface import Interface


@final
class Packetizer:
    """Sends messages sequentially as back-to-back packets. An empty message is one packet."""

    def __init__(self, nic: Interface, packet_bits: i64, header_bits: i64 = 0) -> None:
        self._nic: Final = nic
        self.packet_bits = packet_bits
        self.header_bits: Final = header_bits
        self._sent_bits: i64 = 0

    def send(self, dest: i64, src: i64, bits: i64, payload: Any, created: i64) -> bool:
        """Send packets until the NIC's buffer is full. Repeat with the same message until this returns True."""
        nic = self._nic
        while True:
            payload_bits = min(bits - self._sent_bits, self.packet_bits)
            if not nic.space_to_send(0, payload_bits + self.header_bits):
                return False
            request = Request(dest, src, payload_bits + self.header_bits, payload)
            request.created = created
            if not nic.send(request, 0):
                return False
            self._sent_bits += payload_bits
            if self._sent_bits == bits:
                self._sent_bits = 0
                return True
