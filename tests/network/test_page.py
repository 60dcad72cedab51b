from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddsmith.network.forms import to_html
from oddsmith.network.picture import draw
from oddsmith_core.importance import Edge, Network, Node
from oddsmith_core.importance.ablation import Importance
from tests.browsers import PHONE, check_bars_in_print, check_on_a_phone, overlap


def network_of(count, links, seed=0, first=()):
    random = np.random.default_rng(seed)
    names = [f"request.Field_{place}" for place in range(count - 1)] + ["label"]
    names[: len(first)] = first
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


@settings(max_examples=5)
@given(st.integers(10, 40), st.integers(0, 100))
def test_no_arrow_runs_behind_a_box(count, seed):
    picture, t = draw(network_of(count, 3 * count, seed)), np.linspace(0, 1, 300)[:, None]
    for arrow in picture.arrows:
        route, others = (
            arrow.route,
            [b for i, b in enumerate(picture.boxes) if i not in (arrow.source, arrow.target)],
        )
        starts, ends = (
            np.array([route.start, *(p for a, _, b in route.turns for p in (a, b)), route.end])
            .reshape(-1, 2)
            .T
        )
        before, turns, after = np.array(route.turns).reshape(-1, 3).T
        points = np.append(
            starts + t * (ends - starts), (1 - t) ** 2 * before + 2 * t * (1 - t) * turns + t**2 * after
        )
        offsets, sizes = (
            points[:, None] - [box.centre for box in others],
            np.array([box.size for box in others]),
        )
        assert not ((abs(offsets.real) < sizes.real / 2) & (abs(offsets.imag) < sizes.imag / 2)).any()


def test_long_names_that_are_alike_stay_distinct():
    names = [f"request.impression.{part}.placement.identifier" for part in ("banner", "video", "video2")]
    texts = [box.text for box in draw(network_of(4, 2, first=names)).boxes]
    assert [part in text for part, text in zip(("ban", "deo.", "deo2"), texts, strict=False)] == [True] * 3


def test_a_few_fields_fit_a_phone_whole(tab):
    tab.set_viewport_size(PHONE)
    tab.set_content(to_html(network_of(4, 3, first=["site", "hour", "city"]), "rows.csv"))
    assert tab.evaluate("view.scrollWidth <= view.clientWidth")


@pytest.fixture(scope="module")
def forty(tmp_path_factory):
    network, page = (
        network_of(40, 120, first=["HRBP", "HR"]),
        tmp_path_factory.mktemp("forty") / "network.html",
    )
    network = replace(network, strongest=(Importance(("HR",), 0.02, 0.001),))
    page.write_text(to_html(network, "rows.csv"), "utf-8")
    return network, page.as_uri()


def shown(tab, selector):
    return tab.eval_on_selector_all(
        selector,
        """(all) => all.filter((each) => each.checkVisibility({ visibilityProperty: true }))
          .map((each) => ({ text: each.textContent.trim(), ...each.getBoundingClientRect().toJSON() }))
          .filter((each) => each.width + each.height)""",
    )


def panel(tab):
    return tab.locator("[data-about]:not([hidden]) h2").inner_text()


def test_forty_fields_are_readable_and_a_chosen_one_shows_all_its_figures(forty, tab):
    network, url = forty
    tab.goto(url)
    for text, box in zip(*(shown(tab, f"svg [data-field] {part}") for part in ("text", "rect")), strict=True):
        assert box["left"] < text["left"] < text["right"] < box["right"]
    assert (39 <= len(shown(tab, ".arrow")) <= 60, panel(tab)) == (True, "label")
    tab.fill("#links", "120")
    assert len(shown(tab, ".arrow")) == 120
    for place in (3, 20):
        name = network.nodes[place].name
        tab.click(f'svg [data-field="{place}"]')
        figures = shown(tab, ".tag rect")
        assert len(figures) == sum(name in (edge.source, edge.target) for edge in network.edges)
        assert not any(overlap(a, b) for a, b in combinations(figures, 2))
        assert panel(tab) == name


@pytest.mark.parametrize(("sought", "name"), [("hr", "HR"), ("hrb", "HRBP"), ("FIELD_2", "request.Field_2")])
def test_find_opens_the_closest_name(forty, tab, sought, name):
    tab.goto(forty[1])
    tab.fill("#find", sought)
    tab.keyboard.press("Enter")
    assert panel(tab) == name


def test_keys_choose_a_field_and_its_panel_is_one_tab_away(forty, tab):
    tab.goto(forty[1])
    tab.focus("#find")
    for key in ("Tab", "ArrowLeft", "ArrowUp", "Space"):
        tab.keyboard.press(key)
    assert panel(tab) == tab.locator(":focus title").text_content() != "label"
    tab.keyboard.press("Tab")
    assert tab.locator("[data-about]:not([hidden]) :focus").count() == 1


def test_the_page_reads_on_a_phone_and_in_print(forty, tab):
    tab.goto(forty[1])
    check_on_a_phone(tab)
    check_bars_in_print(tab)
