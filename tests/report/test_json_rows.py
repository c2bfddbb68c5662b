"""Tables are encoded by column, and give the text of the standard encoder."""

import json
from typing import Any, NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from merlinpy.engine.io.table import Table, encode_json_lines, to_json_value

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)


class Row(NamedTuple):
    name: str
    number: Any
    value: Any


ROWS = st.builds(Row, st.text('a, %"é'), SCALARS, SCALARS | st.text(", ") | st.lists(SCALARS, max_size=2))


@given(st.lists(ROWS | st.builds(Row, st.just(""), SCALARS, ROWS), min_size=1, max_size=4), st.sampled_from([1, 1100]))
def test_each_line_is_the_json_of_its_row(rows, repeat_count):
    lines = "".join(encode_json_lines({"rows": Table(rows * repeat_count)})).splitlines()[2:-2]
    assert [line.strip(" ,") for line in lines] == [json.dumps(to_json_value(row)) for row in rows] * repeat_count
