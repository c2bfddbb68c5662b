"""The connected components of the network, as last reported to the routers by the control plane."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64


@final
class ConnectedComponents:
    """Restricts intermediate routers to the source's component. No labels means a single component."""

    def __init__(self, initial_labels: list[int]) -> None:
        self._initial_labels: Final = initial_labels
        self._labels = vec[i64](initial_labels)

    def install_labels(self, labels: list[int]) -> None:
        """Set the component label of each router. An empty list restores the initial labels."""
        self._labels = vec[i64](labels or self._initial_labels)

    def is_disconnected(self, first_router: i64, second_router: i64) -> bool:
        return len(self._labels) != 0 and self._labels[first_router] != self._labels[second_router]
