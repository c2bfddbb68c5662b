"""Finite fields, and the polarity graphs of their projective planes."""

from itertools import count
from math import isqrt

from merlinpy.engine.errors import ConfigError

MAX_ORDER = 1024


def factor_prime_power(q: int) -> tuple[int, int] | None:
    """Return (prime, exponent) with prime ** exponent == q, or None if `q` is not a prime power."""
    if q < 2:
        return None
    prime = next((p for p in range(2, isqrt(q) + 1) if q % p == 0), q)
    exponent = next(n for n in count(1) if prime**n >= q)
    return (prime, exponent) if prime**exponent == q else None


class FiniteField:
    """GF(q) as tables: `add[a][b]`, `mul[a][b]`, `neg[a]` and `inv[a]` (with `inv[0]` 0).

    An element's base-p digits are its polynomial's coefficients. The modulus is the smallest irreducible polynomial
    and `primitive` is the smallest generator, so elements are numbered as in SST's PolarFly and PolarStar.
    """

    def __init__(self, q: int) -> None:
        if not 2 <= q <= MAX_ORDER:
            raise ConfigError(f"q must be a prime power between 2 and {MAX_ORDER:,}, not {q}.")
        factors = factor_prime_power(q)
        if factors is None:
            lower_order = next(n for n in range(q, 1, -1) if factor_prime_power(n))
            upper_order = next(n for n in count(q) if factor_prime_power(n))
            raise ConfigError(
                f"q must be a prime power, and {q} is not. The nearest are {lower_order} and {upper_order}."
            )
        self.q = q
        self.prime = p = factors[0]
        self.add = [list(range(q))]
        for a in range(1, q):
            high_digit_sums = self.add[a // p]
            self.add.append([high_digit_sums[b // p] * p + (a + b) % p for b in range(q)])
        self.neg = [row.index(0) for row in self.add]
        self.mul = next(product_table for product_table in map(self._build_product_table, range(q)) if product_table)
        self.inv = [0] + [row.index(1) for row in self.mul[1:]]
        self.primitive = next(a for a in range(1, q) if len(set(self.list_powers(a))) == q - 1)

    def _build_product_table(self, modulus_tail: int) -> list[list[int]] | None:
        """Return the multiplication table modulo x ** n + `modulus_tail`, or None if it has zero divisors."""
        q, p, add = self.q, self.prime, self.add
        carry_terms = [0]
        for _ in range(1, p):
            carry_terms.append(add[carry_terms[-1]][self.neg[modulus_tail]])
        products_with_x = [add[a * p % q][carry_terms[a * p // q]] for a in range(q)]
        product_table = []
        for a in range(q):
            row = [0]
            for b in range(1, q):
                row.append(add[row[-1]][a] if b % p else products_with_x[row[b // p]])
            if a and row.count(0) > 1:
                return None
            product_table.append(row)
        return product_table

    def subtract_elements(self, a: int, b: int) -> int:
        return self.add[a][self.neg[b]]

    def list_powers(self, a: int) -> list[int]:
        """Return the powers a ** 0 to a ** (q - 2)."""
        powers = [1]
        for _ in range(self.q - 2):
            powers.append(self.mul[powers[-1]][a])
        return powers


def build_polarity_graph(q: int) -> list[list[int]]:
    """Return the sorted adjacency lists of the Erdős-Rényi polarity graph, which is the PolarFly topology.

    The vertices are the points (x, y, 1), then (x, 1, 0), then (1, 0, 0), and orthogonal points are neighbours. The
    q + 1 points that are orthogonal to themselves get no loop, so they have q neighbours instead of q + 1.
    """
    field = FiniteField(q)
    add, mul, elements = field.add, field.mul, range(q)

    def find_roots(slope: int, offset: int) -> list[int]:
        """Return each field element t with slope * t + offset == 0."""
        if slope:
            return [mul[field.neg[offset]][field.inv[slope]]]
        return [] if offset else list(elements)

    points = [(x, y, 1) for x in elements for y in elements] + [(x, 1, 0) for x in elements] + [(1, 0, 0)]
    neighbour_lists = []
    for vertex, (a, b, c) in enumerate(points):
        line_vertices = [x * q + y for x in elements for y in find_roots(b, add[mul[a][x]][c])]
        line_vertices += [q * q + x for x in find_roots(a, b)]
        line_vertices += [] if a else [q * q + q]
        neighbour_lists.append([neighbour for neighbour in line_vertices if neighbour != vertex])
    return neighbour_lists
