"""Loss detection without trimming, from the degree of reordering and from probes (htsim's SLEEK)."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.network.transports.uet.congestion import UetCongestionControl
from merlinpy.network.transports.uet.header import HEADER_BYTES
from merlinpy.network.transports.uet.scoreboard import OUTSTANDING, Scoreboard

_MIN_REORDERED_PACKETS: Final = 5
_REORDERED_WINDOWS: Final = 1.5


@final
class FastRecovery:
    def __init__(self, scoreboard: Scoreboard, control: UetCongestionControl) -> None:
        self.is_recovering = False  # retransmissions then ignore the window
        self.lost_count: i64 = 0
        self.probe_number: i64 = 0
        self.probe_time: i64 = 0
        self._scoreboard: Final = scoreboard
        self._control: Final = control
        self._end_sequence: i64 = 0  # the recovery ends when every earlier packet is acknowledged
        self._scan_sequence: i64 = 0  # earlier packets have been retransmitted in this recovery

    def restart_recovery(self) -> None:
        """Treat everything outstanding as lost, because a probe has found the queues short."""
        self.is_recovering = True
        self._end_sequence = self._scoreboard.next_sequence
        self._scan_sequence = self._scoreboard.first_sequence

    def detect_losses(self, reordered_count: i64) -> None:
        """After an ACK, mark up to one window of holes as lost if the receiver holds `reordered_count` or more."""
        scoreboard, control = self._scoreboard, self._control
        mss = control.mtu - float(HEADER_BYTES)
        if scoreboard.first_sequence >= self._end_sequence:
            self.is_recovering = False
        if not self.is_recovering:
            threshold = i64(int(min(_REORDERED_WINDOWS * control.window, control.max_window) / mss))
            if reordered_count < max(threshold, i64(_MIN_REORDERED_PACKETS)) or scoreboard.lost_bytes:
                return
            self.is_recovering = True
            self._end_sequence = scoreboard.next_sequence
        end_sequence = min(self._end_sequence, scoreboard.first_sequence + i64(int(control.window / mss)))
        for sequence in range(max(scoreboard.first_sequence, self._scan_sequence), end_sequence):
            if scoreboard.get_state(sequence) == OUTSTANDING:
                scoreboard.mark_lost(sequence)
                self.lost_count += 1
                self._scan_sequence = sequence + 1
