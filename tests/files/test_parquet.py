import gzip
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from oddsmith.errors import UserError
from oddsmith.files import open_rows, parquet
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.data.config import Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from tests.files.reading import Row, read


def encoded(**columns):
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_each_type_becomes_its_like_in_json(saved, pack):
    content = encoded(
        id=[2**63 - 1, None],
        Time=pa.array([datetime(2024, 1, 15, 10, tzinfo=UTC)] * 2, pa.timestamp("ms", "Asia/Tokyo")),
        label=[True, None],
        price=[1.5, float("nan")],
        cost=[Decimal("0.25"), None],
        site=pa.array(['a"b', None]).dictionary_encode(),
        slot=[{"w": 320, "h": None}, None],
        tags=[["x", "y"], []],
        extra=pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        mail=[b"\xff", None],
    )
    event = {"price": 1.5, "cost": 0.25, "site": 'a"b', "slot.w": 320, "tags": ["x", "y"], "extra": {"k": 1}}
    assert read(saved(pack(content))) == [
        Row(str(2**63 - 1), 1705312800, "1", 1705312860, {**event, "mail_base64": "/w=="}),
        Row("2", 1705312800, None, 1705312860, {"tags": [], "extra": {}}),
    ]


@pytest.mark.parametrize(
    ("ids", "written"),
    [
        (pa.array([uuid.UUID(int=255).bytes, None], pa.uuid()), [str(uuid.UUID(int=255)), "2"]),
        ([12345678901.0, 7.0], ["12345678901", "7"]),
        (pa.array([Decimal(0), Decimal(70)], pa.decimal128(38, 10)), ["0", "70"]),
    ],
)
def test_ids_come_out_as_their_owners_spell_them(saved, ids, written):
    labels = pa.array([Decimal(0), Decimal(1)], pa.decimal128(38, 10))
    rows = read(saved(encoded(id=ids, label=labels)))
    assert [(row.id, row.label) for row in rows] == list(zip(written, "01", strict=True))


def test_many_batches_read_as_one(saved, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_CELLS", 16 * 7)
    rows = read(saved(encoded(n=range(50), tags=[[n] for n in range(50)], label=[0, 1] * 25)))
    assert [(row.id, row.event) for row in rows] == [(str(n + 1), {"n": n, "tags": [n]}) for n in range(50)]


def test_a_cut_off_file_is_refused(saved):
    with pytest.raises(UserError, match="as Parquet"):
        read(saved(encoded(label=[0, 1])[:-10]))


@pytest.mark.parametrize(
    ("values", "refused"),
    [
        ([1.5, None], []),
        ([["x", "y"], []], []),
        (pa.array([b"tea", b"caf\xe9"]).view(pa.string()), ["bad_json"]),
    ],
)
def test_packed_rows_are_read_as_their_json_is(saved, monkeypatch, values, refused):
    monkeypatch.setattr(parquet, "_MOST_CELLS", 16)
    file, found = saved(encoded(a=values, label=[0, 1])), []
    for packed in (False, True):
        with open_rows(file, Settings(), packed=packed) as source:
            reader = Reader(Schema(passed=("a",)))
            reader.header = source.header
            events, rejections = reader.events(Ragged.concatenate([rows.events for rows in source]))
        assert bool(source.header) == packed
        assert [each.kind for each in rejections] == refused
        found.append((wire.encode(events), reader.names))
    assert found[0] == found[1]
