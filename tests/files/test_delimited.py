import bz2
import csv
import gzip
import io
import lzma
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.errors import UserError
from oddsmith.files import delimited, dialect, open_rows
from oddsmith.settings import Settings
from oddsmith_core.data.config import Schema
from oddsmith_core.features.reader import Reader
from tests.files.reading import Row, read

HEADER = "id,time,city,price,label\n"
BODY = "a,1705312800,Zürich,1.5,0\nb,1705312900,New York,-12.25,1\nc,1705313000,,02134,\n"
CLEAN = HEADER + BODY
ROWS = [
    Row("a", 1705312800, "0", 1705312860, {"city": "Zürich", "price": "1.5"}),
    Row("b", 1705312900, "1", 1705312960, {"city": "New York", "price": "-12.25"}),
    Row("c", 1705313000, None, 1705313060, {"price": "02134"}),
]
SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "gzip in two members": gzip.compress(HEADER.encode(), mtime=0) + gzip.compress(BODY.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "end-of-file mark": CLEAN + "\x1a",
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Clicks, January\n\n" + CLEAN,
    "padded title": "Clicks,,,,\n,,,,\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "spaces": CLEAN.replace(",", " , "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "capitals": "ID,Time,city,price,Label\n" + BODY,
    "index column": "," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(BODY.splitlines(True))),
    "header again": CLEAN.replace("b,", HEADER + "b,"),
    "out of order": HEADER + "".join(reversed(BODY.splitlines(True))),
    "label words": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ", Yes\n").replace(",\n", ",N/A\n"),
    "labels with a point": CLEAN.replace(",0\n", ",0.0\n").replace(",1\n", ",1.0\n"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, way):
    assert read(saved(SAVED[way])) == ROWS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_until_it_is_named(saved, encoding):
    path = saved(CLEAN.encode(encoding))
    with pytest.raises(UserError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        ("1,2,3\n4,5,6\n", "--columns label,c2,c3"),
        ("0\t\t5\te467b492\n1\t2\t\tcdb81beb\n", "Name all 4 with --columns"),
        ("ham\tSee you, then\nspam\tWin\nham\tOk\n", "--columns"),
        (b"id,site,label\n1,a,0\n2,caf\xe9,x,1\n", "Line 3 .* not UTF-8"),
        (lzma.compress(CLEAN.encode())[:-20], "cut-off compressed"),
        ("Received: by a; today\nSubject: hi\n\nbody\n", "is a message"),
        (CLEAN.replace("label", "lable"), "Did you mean 'lable'"),
        (CLEAN.replace("city", "price"), "more than one column named 'price'"),
        (CLEAN.replace("city", "Label").replace("label", "LABEL"), "could be 'label'"),
        (CLEAN.replace("New York", "Paris, TX"), "Row 2 .* 6 cells"),
        (CLEAN + "d,1705313100\n", "Row 4 .* 2 cells"),
        ('label,text\n0,"open\n1,lost\n', "Row 1 .* never closed"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cut-off compressed"),
        (b"PK\x03\x04 workbook", "Save it as CSV|save it as CSV"),
        ("From a@example.com Mon Jan 15 10:00:00 2024\nSubject: hi\n", "--spam"),
        ("label,label_time\n0,1705312800\n", "--time-field"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(saved, content, cause):
    with pytest.raises(UserError, match=cause):
        read(saved(content))


@pytest.mark.parametrize(
    "number", ["1,200", "1.234,5", "1\xa0200", "$1.50", "12 €", "(12.5)", "12.5-", "\u221212", "5%", "1,5"]
)
def test_formatted_numbers_are_kept_and_pointed_out(saved, caplog, number):
    assert read(saved(f'price,label\n3,0\n"{number}",1\n'))[1].event == {"price": number}
    assert f"'price' has numbers such as {number!r}" in caplog.text


@pytest.mark.parametrize("value", ["10.0.0.1", "192.168.100.200", "320x50", "3e591234", "2024-01-31", "Oslo"])
def test_other_values_bring_no_warning(saved, caplog, value):
    assert read(saved(f"x,label\n3,0\n{value},1\n"))[1].event == {"x": value}
    assert not caplog.text


def test_a_suffix_does_not_decide_the_compression(saved):
    assert read(saved(CLEAN, "unpacked-by-a-browser.csv.gz")) == ROWS


@pytest.mark.parametrize("content", [BODY, BODY.replace(",", "\t"), CLEAN])
def test_columns_name_a_file_with_no_header(saved, content):
    assert read(saved(content), columns=("id", "time", "city", "price", "label")) == ROWS


def test_columns_may_leave_one_out_and_must_be_as_many(saved, caplog):
    (row,) = read(saved("1,x,y\n"), columns=("label", "", "b"))
    assert (row.event, caplog.text) == ({"b": "y"}, "")
    with pytest.raises(UserError, match=r"names 2 columns, and the first row .* has 3"):
        read(saved("1,x,y\n"), columns=("label", "a"))


def test_columns_named_by_years_are_a_header(saved):
    with open_rows(saved("country,2019,2020,2021\nPeru,1,2,3\n"), Settings()) as source:
        assert len(source) == 1


@pytest.mark.parametrize("before", [0, 2000])
@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (r'"55\" screen"', '55" screen'),
        (r'"Buy \"Nova\", now"', 'Buy "Nova", now'),
        (r'"size 55\""', 'size 55"'),
        ('"say\n\\"hi\\" twice\nnow"', 'say\n"hi" twice\nnow'),
        ('"C:\\dir\\"', "C:\\dir\\"),
        (r'"{""a"":""x\""y""}"', r'{"a":"x\"y"}'),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_the_rows_need_it(
    saved, monkeypatch, before, delimiter, cell, text
):
    monkeypatch.setattr(dialect, "SAMPLE_BYTES", 4096)
    content = "text;label\n" + "plain;0\n" * before + f"{cell};1\nlast;0\n"
    assert [row.event["text"] for row in read(saved(content.replace(";", delimiter)))[-2:]] == [text, "last"]


def test_the_label_may_lie_in_a_cell_of_json(saved):
    path = saved('key,value\na,"{""site"": ""x"", ""y"": 1}"\n')
    assert read(path, label_field="value.y") == [Row("1", 1, "1", 61, {"key": "a", "value": {"site": "x"}})]
    with pytest.raises(UserError, match=r"no field 'value\.z'"):
        read(path, label_field="value.z")


def test_a_row_of_totals_is_pointed_out(saved, caplog):
    read(saved(CLEAN + "Total,,,2123.25,1\n"))
    assert "looks like totals" in caplog.text


def test_a_quote_in_a_tsv_file_is_one_more_character(saved):
    rows = read(saved('label\ttext\n0\t"hi\n1\t5" nails\n0\tend\n'))
    assert [row.event["text"] for row in rows] == ['"hi', '5" nails', "end"]


def test_rows_with_no_id_or_time_are_numbered_and_a_second_apart_across_blocks(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 256)
    rows = read(saved("text,label\n" + '"two\nlines",1\n' * 200))
    assert rows == [Row(str(n), n, "1", n + 60, {"text": "two\nlines"}) for n in range(1, 201)]


@given(st.lists(st.text(min_size=1).filter(lambda text: text == text.strip()), min_size=1, max_size=5))
def test_any_text_comes_through_whole(tmp_path_factory, texts):
    content = io.StringIO()
    csv.writer(content, quoting=csv.QUOTE_ALL).writerows([["label", "text"], *([1, text] for text in texts)])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content.getvalue().encode())
    assert [row.event["text"] for row in read(path)] == texts


@pytest.mark.parametrize("before", [3, 3000])
def test_a_long_row_is_read_wherever_it_lies(saved, monkeypatch, before):
    for name, size in (("BLOCK", 8192), ("_SMALL_BLOCK", 512), ("_COLUMN_BYTES", 1)):
        monkeypatch.setattr(delimited, name, size)
    texts = [*(f"t{n}" for n in range(before)), "x" * 5000, "last"]
    rows = read(saved("text,label\n" + "".join(f"{text},1\n" for text in texts)))
    assert [row.event["text"] for row in rows] == texts
    with pytest.raises(UserError, match="has a row of more than"):
        read(saved("text,label\n" + "a,1\n" * before + "x" * 20_000 + ",1\n"))


def test_audit_is_spelled_as_in_the_service(saved):
    spellings = ["true", "YES", "1", "1.0", "+1", "0", "", "no"]
    path = saved("label,audit\n" + "".join(f"1,{each}\n" for each in spellings))
    with open_rows(path, Settings()) as source:
        (rows,) = source
    assert rows.audited.tolist() == [True] * 5 + [False] * 3
    assert Reader(Schema()).events(rows.events)[0].audited.tolist() == rows.audited.tolist()
