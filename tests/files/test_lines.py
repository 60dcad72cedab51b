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


def test_a_label_written_twice_is_taken_out_twice(saved):
    (row,) = read(saved('{"label": 0, "a": 1, "label": 1}\n'))
    assert (row.label, row.event) == ("1", {"a": 1})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + '\n{"id": 9, "lab', "Line 5 .* not one whole JSON object"),
        (CLEAN + "4\n", "Line 4"),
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
