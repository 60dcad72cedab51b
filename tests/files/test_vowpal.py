import pytest

from oddsmith.errors import UserError
from tests.files.reading import read


@pytest.mark.parametrize(
    ("line", "id", "label", "event"),
    [
        ("-1 'a0|s news.example |n price:1.35", "a0", "0", {"s": "news.example", "n.price": 1.35}),
        (
            "1 1 zebra|t big cat |t:2 legs:2 city:oslo",
            "zebra",
            "1",
            {"t": ["big", "cat"], "t.legs": 4, "t.city": "oslo"},
        ),
        ("1 'tag | a b:0.5 ||", "tag", "1", {"features": "a", "b": 0.5}),
        ("0 |label x |id y\r", "1", "0", {"label_": "x", "id_": "y"}),
        ("'new|a b", "new", None, {"a": "b"}),
        ("+1 qid:3 12:1 25:1 40:1.35 # note", "1", "1", {"qid": 3, "features": ["12", "25"], "40": 1.35}),
    ],
)
def test_a_line_becomes_an_event(saved, line, id, label, event):
    row, _ = read(saved(f"{line}\n\n{'1 7:1' if '|' not in line else '1 |a b'}\n"))
    assert (row.id, row.label, row.event) == (id, label, event)


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_any_line_end_parts_examples(saved, end):
    assert [row.event for row in read(saved(f"\ufeff1 |a é{end}0 |a c{end}"))] == [{"a": "é"}, {"a": "c"}]


def test_a_feature_may_be_the_time_and_the_importance_is_a_weight(saved):
    path = saved("1 2.5 |m t:20\n0 |m t:10\n")
    rows = read(path, time_field="m.t", weight_field="w")
    assert [(row.time, row.event.get("w")) for row in rows] == [(10, None), (20, 2.5)]
    with pytest.raises(UserError, match=r"Line 1 .* importance 2\.5.* --weight-field"):
        read(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("1:2:0.4 | a b\n", "not costs, actions"), ("1 |a b\n" * 3 + "1 a b\n", r"Line 4 .* no \|")],
)
def test_what_cannot_be_read_is_refused_with_its_line(saved, content, cause):
    with pytest.raises(UserError, match=cause):
        read(saved(content))


@pytest.mark.parametrize("content", ["label|text\n1|a b\n", "text,label\n1 a|b c,1\n"])
def test_a_table_with_bars_is_a_table(saved, content):
    assert "text" in read(saved(content))[0].event
