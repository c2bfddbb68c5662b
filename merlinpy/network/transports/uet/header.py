"""The header fields of Ultra Ethernet's frames.

| Frame | `sequence` | `byte_count` | Other fields |
|---|---|---|---|
| Data | Packet number | Pull target | `cumulative_sequence`: the first packet number since the connection (re)started |
| ACK | That of its cause, or -1 | Distinct bytes received | `cumulative_sequence`, `sack_base`, `sack_bitmap` |
| NACK | That of the trimmed packet | | `is_last_hop_trim` |
| Pull | | Cumulative credit | |

Feedback echoes `entropy`, `is_resent` and, as `has_ecn_flag`, the mark. An ACK's `transmission_index` is the number of
packets that the receiver holds out of order.
"""

from typing import Final

HEADER_BYTES: Final = 64  # also the size of every control frame
SACK_BITS: Final = 63  # the bitmap is a nonnegative 64-bit integer

# Bits of `Frame.flags`. Feedback without NACK or PULL is an ACK.
ACK_REQUEST: Final = 1
REQUEST_TO_SEND: Final = 2
PROBE: Final = 4
NACK: Final = 8
PULL: Final = 16
LAST_PACKET: Final = 32
