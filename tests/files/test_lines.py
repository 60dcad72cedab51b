import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.errors import UserError
from oddsmith.files import lines
from tests.files.reading import Row, read

CLEAN = (
    '{"id": 7, "time": 100, "slot": {"label": "top"}, "label": true, "label_time": 130}\n'
    '{"label": "ham", "id": "caf\\u00e9", "time": "200", "tags": ["a", {"id": 1}]}\n'
    '{"time": 300, "text": "\\"label\\": 1}", "label": null}\n'
)
ROWS = [
    Row("7", 100, "1", 130, {"slot": {"label": "top"}}),
    Row("café", 200, "0", 260, {"tags": ["a", {"id": 1}]}),
    Row("3", 300, None, 360, {"text": '"label": 1}'}),
]
SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n\n  "),
    "no last newline": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "zeros": CLEAN + "\0" * 40,
    "tombstones": CLEAN.replace("\n", "\nnull\n"),
    "capitals": CLEAN.replace('"time"', '"Time"').replace('"label": true', '"LABEL": true'),
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["label", "id", '"']), inner),
    max_leaves=6,
)


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, way):
    assert read(saved(SAVED[way])) == ROWS


def test_lines_may_straddle_blocks(saved, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 50)
    assert read(saved(CLEAN)) == ROWS


def test_the_label_and_the_id_may_be_nested(saved):
    path = saved('{"meta": {"key": "k", "y": 1, "z": 2}}\n')
    (row,) = read(path, id_field="meta.key", label_field="meta.y")
    assert (row.id, row.label, row.event) == ("k", "1", {"meta": {"key": "k", "z": 2}})


def test_a_named_field_may_be_in_another_letter_case(saved):
    (row,) = read(saved('{"userID": "u", "Clicked": 1, "a": 2}\n'), id_field="userid", label_field="clicked")
    assert (row.id, row.label, row.event) == ("u", "1", {"userid": "u", "a": 2})


def test_the_label_is_taken_out_of_json_inside_strings(saved):
    inner = json.dumps({"y": 1, "site": 'é"'}, indent=1)
    path = saved(json.dumps({"body": json.dumps({"id": 7.0, "message": inner})}) + "\n")
    (row,) = read(path, id_field="body.id", label_field="body.message.y")
    assert (row.id, row.label, row.event) == ("7", "1", {"body": {"id": 7, "message": {"site": 'é"'}}})


def test_nan_is_a_missing_value(saved):
    rows = read(saved('{"id": NaN, "label": NaN}\n{"label": 1}\n'))
    assert [(row.id, row.label, row.event) for row in rows] == [("1", None, {}), ("2", "1", {})]


def test_a_named_label_may_be_in_capitals_on_any_line(saved):
    rows = read(saved('{"clicked": 0}\n{"CLICKED": 1}\n'), label_field="clicked")
    assert [(row.label, row.event) for row in rows] == [("0", {}), ("1", {})]


def test_a_label_written_twice_is_taken_out_twice(saved):
    (row,) = read(saved('{"label": 0, "a": 1, "label": 1}\n'))
    assert (row.label, row.event) == ("1", {"a": 1})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + '\n{"id": 9, "lab', "Line 5 .* not one whole JSON object"),
        (CLEAN + "4\n", "Line 4"),
        (CLEAN + '{"id":"a1" "label":1}\n' + CLEAN, "Line 4 .* at byte 11"),
        (CLEAN + "{" + '"label":1,' * 99 + '"a":1}', "Line 4 .* many times"),
        ("# exported today\n" + CLEAN, "Line 1 .* exported today"),
        ('[{"label": 1}]', "jq -c"),
        (CLEAN.encode() + b'{"a": "\xe9"}', "Line 4 .* not UTF-8"),
        ('{"clicked": 1}\n', "no field 'label'.*'clicked'"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(saved, content, cause):
    with pytest.raises(UserError, match=cause):
        read(saved(content))


@given(st.dictionaries(st.sampled_from("abc"), VALUES), st.integers(0, 3), st.booleans())
def test_only_the_label_leaves_an_event(tmp_path_factory, event, place, escaped):
    members = list(event.items())
    members.insert(place, ("label", 1))
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_bytes(json.dumps(dict(members), ensure_ascii=escaped).encode())
    assert read(path) == [Row("1", 1, "1", 61, event)]
