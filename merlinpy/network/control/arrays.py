"""NumPy views of the compiled engine's vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def view_as_array(values: Any) -> NDArray[Any]:
    """Return a view of the vec `values`, without copying."""
    return np.asarray(memoryview(values))
