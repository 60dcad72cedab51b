import gzip
import json

import pytest

from oddsmith.errors import UserError
from oddsmith.files import Rows, open_rows
from oddsmith.settings import Settings
from tests.files.reading import read


def test_files_of_any_format_merge_by_time(saved):
    paths = [
        saved("time,a,label\n10,x,0\n40,y,1\n", "a.csv"),
        saved(gzip.compress(b"Label;time;b\n1;20;z\n"), "b.csv.gz"),
        saved('{"time": 30, "a": "w"}\n', "c.jsonl"),
    ]
    assert [(row.id, row.time, row.label, row.event) for row in read([*paths, paths[0]])] == [
        ("1", 10, "0", {"a": "x"}),
        ("3", 20, "1", {"b": "z"}),
        ("4", 30, None, {"a": "w"}),
        ("2", 40, "1", {"a": "y"}),
    ]


@pytest.mark.parametrize(("second", "stays_packed"), [("a,label\ny,1\n", True), ("b,a,label\n,y,1\n", False)])
def test_rows_stay_packed_while_the_columns_agree(saved, second, stays_packed):
    with open_rows([saved("a,label\nx,0\n", "1"), saved(second, "2")], Settings(), packed=True) as source:
        events = Rows.concatenate(list(source)).events
        assert (bool(source.header), source.where(2)) == (stays_packed, f"row 1 of {saved(second, '2')}")
    events = source.header.to_json(events) if stays_packed else events
    assert list(map(json.loads, events.to_bytes())) == [{"a": "x", "id": "1"}, {"a": "y", "id": "2"}]


def test_a_folder_is_read_as_spark_wrote_it(saved, tmp_path):
    saved("a\nlast\n", "out/day=10/label=1/part-0.csv")
    saved("a\nfirst\n", "out/day=2/label=__HIVE_DEFAULT_PARTITION__/part-0.csv")
    for name, content in (("_SUCCESS", "{"), (".crc", "\0"), ("README.md", "Hello"), ("e", ""), ("h", "a\n")):
        saved(content, f"out/{name}")
    assert [(row.label, row.event) for row in read(tmp_path / "out")] == [
        (None, {"a": "first", "day": "2"}),
        ("1", {"a": "last", "day": "10"}),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.csv", "a,label\nx,1\n", "b.csv has no field 'time', so it cannot be merged"),
        ("b.csv", "time,a\n5,x\n", "b.csv has no field 'label'"),
        ("b.csv", "time,a,label\n5,x,1\nsoon,x,1\n", "Row 2 of .*b.csv"),
        ("b.json", '{"written": "today"}', "none of the fields"),
        ("_delta_log/0.json", "{}", "a Delta table"),
    ],
)
def test_a_file_that_does_not_belong_is_named(saved, tmp_path, name, content, cause):
    saved("time,a,label\n1,x,0\n", "a.csv")
    saved(content, name)
    with pytest.raises(UserError, match=cause):
        read(tmp_path)
