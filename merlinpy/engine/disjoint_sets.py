"""A union-find structure."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64


@final
class DisjointSets:
    """A partition of the integers in [0, `size`), initially into singletons."""

    def __init__(self, size: i64) -> None:
        self._parents: Final = vec[i64](list(range(size)))
        self.set_count: i64 = size

    def find_root(self, element: i64) -> i64:
        """Return the representative of the set that contains `element`."""
        parents = self._parents
        while parents[element] != element:
            parents[element] = parents[parents[element]]  # path halving
            element = parents[element]
        return element

    def merge_sets(self, element: i64, other_element: i64) -> None:
        """Merge the sets of `element` and `other`. The merged set keeps the representative of `other`."""
        root, other_root = self.find_root(element), self.find_root(other_element)
        self._parents[root] = other_root
        self.set_count -= i64(root != other_root)

    def list_sets(self) -> list[list[int]]:
        """Return each set in ascending order, with the sets ordered by their lowest elements."""
        sets: dict[int, list[int]] = {}
        for element in range(len(self._parents)):
            sets.setdefault(self.find_root(element), []).append(element)
        return list(sets.values())
