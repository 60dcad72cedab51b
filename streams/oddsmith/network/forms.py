"""The forms in which a network is written. Field names come from users' data, and stay text in each."""

import json
from collections.abc import Callable
from dataclasses import asdict
from io import BytesIO
from typing import Any

from oddsmith.templates import script_of, templates
from oddsmith.text import printable
from oddsmith_core.importance import Network
from oddsmith_core.importance.ablation import Ranking


def describe(network: Network) -> str:
    """One line on what it was learned from."""
    sampled = f"{network.sampled_rows:,} of " if network.sampled_rows < network.rows else ""
    omitted = (
        f" The {network.omitted_fields:,} emptiest fields are left out." if network.omitted_fields else ""
    )
    nodes, edges = len(network.nodes), len(network.edges)
    return (
        f"{nodes:,} field{'s' * (nodes != 1)} and {edges:,} edge{'s' * (edges != 1)}, "
        f"from {sampled}{network.rows:,} rows.{omitted}"
    )


def to_json(network: Network) -> str:
    """In the node-link form that NetworkX and D3 read."""
    nodes = [{"id": node.name, **asdict(node)} for node in network.nodes]
    parts = {"nodes": nodes, "strongest": Ranking([*network.strongest], []).as_json()["fields"]}
    return json.dumps({"directed": True, "multigraph": False, **asdict(network), **parts}, indent=2)


def to_graphml(network: Network, title: str) -> str:
    import networkx as nx

    graph = nx.DiGraph(name=printable(title), rows=network.rows, sampled_rows=network.sampled_rows)
    for node in network.nodes:
        name, advice = printable(node.name), (a.kind for a in network.advice if node.name in a.fields)
        graph.add_node(name, **asdict(node) | {"name": name, "label": name, "advice": " ".join(advice)})
    for edge in network.edges:
        figures = {"importance": edge.importance, "uncertainty": edge.uncertainty, "weight": edge.importance}
        graph.add_edge(printable(edge.source), printable(edge.target), **figures)
    nx.write_graphml(graph, written := BytesIO(), named_key_ids=True)
    return written.getvalue().decode()


def to_svg(network: Network, title: str) -> str:
    """A file of its own, which may also stand in a page."""
    return _render("picture.svg", network, title)


def to_html(network: Network, title: str) -> str:
    script, digest = script_of(__package__)
    return _render("page.html", network, title, script=script, digest=digest)


BY_SUFFIX: dict[str, Callable[[Network, str], str]] = {
    ".html": to_html,
    ".svg": to_svg,
    ".graphml": to_graphml,
    ".json": lambda network, title: to_json(network),
}


def _render(template: str, network: Network, title: str, **more: Any) -> str:
    from oddsmith.network.picture import draw

    pages = templates(__package__)
    pages.filters |= {
        "xy": lambda point: f"{point.real:.1f} {point.imag:.1f}",
        "points": lambda share: f"{100 * share:.{1 if share >= 0.01 else 2}f}",
    }
    return pages.get_template(template).render(
        network=network, picture=draw(network), title=title, description=describe(network), **more
    )
