"""The import graph has no cycles, including function-level and type-checking imports."""

import networkx as nx
import pytest


def test_the_import_graph_is_acyclic():
    graph = pytest.importorskip("grimp").build_graph("merlinpy", cache_dir=None)
    import_graph = nx.DiGraph({module: graph.find_modules_directly_imported_by(module) for module in graph.modules})
    assert [sorted(cycle) for cycle in nx.strongly_connected_components(import_graph) if len(cycle) > 1] == []
