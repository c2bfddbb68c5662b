"""Tables for a terminal."""

from collections.abc import Sequence


def format_text_table(rows: Sequence[Sequence[str]], is_numeric: bool = False) -> str:
    """Left-align all columns or, if `is_numeric`, right-align all except the first."""
    first_width, *other_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    pad_cell = str.rjust if is_numeric else str.ljust
    return "\n".join(
        "  ".join([row[0].ljust(first_width), *map(pad_cell, row[1:], other_widths, strict=True)]).rstrip()
        for row in rows
    )
