"""Conversion of graph edges to bidirectional links with a bandwidth and a latency."""

import math
import re
from collections import defaultdict, deque
from fractions import Fraction
from typing import NamedTuple

from merlinpy.network.graphs.columns import BANDWIDTH, LATENCY, Quantity, QuantitySpec, list_attribute_names
from merlinpy.network.graphs.graphml import Attributes, Edge

DEFAULT_LINK_BW = "100Gb/s"  # of a bare graph's links without a bandwidth
ROUTER_LATENCY = 40_000  # ps that a router or switch of a bare graph adds to each hop


class LinkAttributes(NamedTuple):
    """A link's bandwidth in bits per second and latency in picoseconds. None means that the graph omits it."""

    link_bw: Fraction | None = None
    latency: int | None = None

    def fill_defaults(self, link_bw: Fraction, latency: int) -> LinkAttributes:
        return LinkAttributes(self.link_bw or link_bw, latency if self.latency is None else self.latency)


class LinkAttributeReader:
    """Parses link attributes from the edge attribute dicts `rows`, and appends its assumptions to `notes`."""

    def __init__(
        self,
        rows: list[Attributes],
        link_bw_from: str | None,
        latency_from: str | None,
        reads_synonyms: bool,
        notes: list[str],
    ) -> None:
        attribute_names = list_attribute_names(rows)
        self._notes = notes

        def make_quantity(spec: QuantitySpec, option_value: str | None) -> Quantity:
            quantity = Quantity(spec, option_value, attribute_names)
            if option_value is None and reads_synonyms:
                quantity.add_synonyms(rows, attribute_names)
            related_names = [repr(name) for name in attribute_names if re.search(spec.related_words, name.lower())]
            if related_names and option_value is None and not quantity.keys:
                names = ", ".join(related_names)
                notes.append(f"No {spec.title} was read from {names}. To read one, use {quantity.flag} NAME:UNIT.")
            return quantity

        self._link_bw = make_quantity(BANDWIDTH, link_bw_from)
        self._latency = make_quantity(LATENCY, latency_from)
        self.has_uniform_links = not self._link_bw.keys and not self._latency.keys

    def read_link(self, attributes: Attributes, node_names: tuple[str, str]) -> LinkAttributes:
        return LinkAttributes(
            self._link_bw.parse_value(attributes, node_names), self._latency.parse_value(attributes, node_names)
        )

    def merge_directed_edges(self, edges: list[Edge], names: list[str]) -> list[Edge]:
        """Merge opposite directed edges into one link. Edges with equal bandwidth and latency are paired first."""
        directed_indices = [edge_index for edge_index, edge in enumerate(edges) if edge.is_directed]
        if not directed_indices:
            return edges
        unpaired_links = {
            edge_index: self.read_link(
                edges[edge_index].attributes, (names[edges[edge_index].source], names[edges[edge_index].target])
            )
            for edge_index in directed_indices
        }
        merged_edges = dict(enumerate(edges))
        asymmetric_count = 0
        for requires_equal in (True, False):
            pending_edges: defaultdict[tuple[int, int, LinkAttributes | None], deque[int]] = defaultdict(deque)
            for edge_index, link in list(unpaired_links.items()):
                source, target, *_ = edges[edge_index]
                reverse_indices = pending_edges.get((target, source, link if requires_equal else None))
                if reverse_indices and source != target:
                    reverse_index = reverse_indices.popleft()
                    merged_attributes = self._merge_attributes(
                        edges[reverse_index].attributes,
                        unpaired_links[reverse_index],
                        edges[edge_index].attributes,
                        link,
                    )
                    merged_edges[reverse_index] = edges[reverse_index]._replace(attributes=merged_attributes)
                    asymmetric_count += not requires_equal
                    del merged_edges[edge_index], unpaired_links[reverse_index], unpaired_links[edge_index]
                else:
                    pending_edges[source, target, link if requires_equal else None].append(edge_index)
        self._notes.append(
            f"Links are bidirectional: of the {len(directed_indices)} directed edges, {len(edges) - len(merged_edges)} "
            f"opposite pair(s) and {len(unpaired_links)} single edge(s) were each converted to one link."
        )
        if asymmetric_count:
            self._notes.append(
                f"{asymmetric_count} pair(s) of opposite edges differ. Each link has the lower bandwidth and the "
                "higher latency of its pair."
            )
        return list(merged_edges.values())

    def _merge_attributes(
        self,
        forward_attributes: Attributes,
        forward_link: LinkAttributes,
        reverse_attributes: Attributes,
        reverse_link: LinkAttributes,
    ) -> Attributes:
        merged_attributes = reverse_attributes | forward_attributes
        has_lower_bandwidth = (forward_link.link_bw or math.inf) <= (reverse_link.link_bw or math.inf)
        has_higher_latency = reverse_link.latency is None or (forward_link.latency or 0) > reverse_link.latency
        self._link_bw.copy_value(forward_attributes if has_lower_bandwidth else reverse_attributes, merged_attributes)
        self._latency.copy_value(forward_attributes if has_higher_latency else reverse_attributes, merged_attributes)
        return merged_attributes
