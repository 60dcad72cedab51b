import html
import json
import re
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddsmith.network.forms import to_html
from oddsmith.network.picture import draw
from oddsmith_core.network import Edge, Network, Node

PROBE = """<script nonce="test">
const every = (selector) => [...document.querySelectorAll(selector)];
const state = () => ({
  arrows: every(".arrow:not(.dim)").filter((each) => each.getBoundingClientRect().width).length,
  boxes: every("svg [data-field]:not(.dim) title").map((each) => each.textContent),
  panels: every("[data-about]:not([hidden]) h2").map((each) => each.textContent),
});
const enter = (id, value) =>
  Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event("input", { bubbles: true }));
const seen = { first: state() };
seen.names = every("svg [data-field]").map((box) =>
  ["text", "rect"].map((part) => box.querySelector(part).getBoundingClientRect().toJSON()));
enter("links", 1000);
seen.all = state();
every("svg [data-field] rect")[3].dispatchEvent(new MouseEvent("click", { bubbles: true }));
seen.clicked = state();
enter("find", "FIELD_17");
seen.found = state();
document.body.textContent = JSON.stringify(seen);
</script></body>"""


def network_of(count, links, seed=0):
    random = np.random.default_rng(seed)
    names = [f"request.Field_{place}" for place in range(count - 1)] + ["label"]
    nodes = [Node(name, "label" if name == "label" else "category", 5, 0.0, 0.7, 0.2) for name in names]
    pairs = random.permutation(list(combinations(names, 2)))[:links].tolist()
    edges = [Edge(*pair, 0.5 / (1 + rank), 0.001) for rank, pair in enumerate(pairs)]
    return Network(tuple(nodes), tuple(edges), (), 1000, 1000, 0)


@settings(max_examples=8)
@given(st.integers(1, 16), st.integers(0, 30), st.integers(0, 100))
def test_boxes_lie_apart_and_inside_the_picture(count, links, seed):
    network = network_of(count, links, seed)
    picture = draw(network)
    assert len(picture.arrows) == len(network.edges)
    for box in picture.boxes:
        assert box.size.real / 2 < box.centre.real < picture.size.real - box.size.real / 2
        assert box.size.imag / 2 < box.centre.imag < picture.size.imag - box.size.imag / 2
    for a, b in combinations(picture.boxes, 2):
        gap, room = a.centre - b.centre, (a.size + b.size) / 2
        assert abs(gap.real) > room.real or abs(gap.imag) > room.imag


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_forty_fields_are_readable_and_answer_in_a_browser(tmp_path):
    network, page = network_of(40, 120), tmp_path / "network.html"
    # The page's own script must still pass its policy by its hash.
    source = to_html(network, "rows.csv").replace("script-src", "script-src 'nonce-test'")
    page.write_text(source.replace("</body>", PROBE), "utf-8")
    flags = "--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1440,900"
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    dump = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(\{.*\})", dump)[1]))

    assert len(seen["names"]) == 40
    for text, box in seen["names"]:
        assert box["left"] < text["left"] < text["right"] < box["right"]
        assert text["height"] >= 11
    assert 39 <= seen["first"]["arrows"] <= 60
    assert seen["first"]["panels"] == ["label"]
    assert seen["all"]["arrows"] == 120
    name = network.nodes[3].name
    touching = [{edge.source, edge.target} for edge in network.edges if name in (edge.source, edge.target)]
    assert seen["clicked"]["arrows"] == len(touching)
    assert set(seen["clicked"]["boxes"]) == set().union(*touching)
    assert seen["clicked"]["panels"] == [name]
    assert seen["found"]["boxes"] == ["request.Field_17"]
