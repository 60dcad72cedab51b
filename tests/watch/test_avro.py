import base64
import io
import json
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.service.avro.schemas import decoder_of
from tests.demos import call
from tests.service.workers import Service, clicks, serving_from


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


SLOT = record("ads.Slot", w="int")
EVENT = record("ads.Event", id="long", site=["null", "string"], slot="ads.Slot")
LABEL = record("Label", id="string", label=["null", "boolean"])
ANSWERS = {
    "/base/schemas/ids/1": {
        "schema": json.dumps(EVENT),
        "references": [{"name": "ads.Slot", "subject": "ads/slot", "version": 3}],
    },
    "/base/subjects/ads%2Fslot/versions/3?deleted=true": {"schema": json.dumps(SLOT)},
    "/base/schemas/ids/2": {"schema": json.dumps(LABEL)},
    "/base/schemas/ids/3": {"schema": "message A {}", "schemaType": "PROTOBUF"},
    "/base/schemas/ids/4": {"schema": "{}", "schemaType": "JSON"},
    "/base/schemas/ids/5": {
        "schema": '["Gone"]',
        "references": [{"name": "Gone", "subject": "gone", "version": 1}],
    },
}


def avro(schema, value):
    named, stream = {}, io.BytesIO()
    fastavro.parse_schema(SLOT, named)
    fastavro.schemaless_writer(stream, fastavro.parse_schema(schema, named), value)
    return stream.getvalue()


def framed(number, data):
    return b"\0" + number.to_bytes(4) + data


class Registry(BaseHTTPRequestHandler):
    """The two requests of Confluent's API that a reader needs."""

    def do_GET(self):
        self.server.asked.append(self.path)
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'reader:p@ssword').decode()}":
            status, body = 401, {"error_code": 401}
        elif self.server.failing:
            status, body = self.server.failing, {"error_code": self.server.failing}
        else:
            status, body = (200, ANSWERS[self.path]) if self.path in ANSWERS else (404, {"error_code": 40403})
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.asked, server.failing = [], None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.kafka
def test_avro_is_learned_from_and_scored_like_json_and_an_outage_loses_nothing(kafka, registry, tmp_path):
    address = f"http://reader:p%40ssword@127.0.0.1:{registry.server_port}/base"
    with Service(kafka.address, tmp_path, partitions=1, shards=1, schema_registry=address) as service:
        worker, (events, labels) = service.start(log_level="debug"), clicks(0, 2000)
        registry.failing = 404  # As a wrong address would answer.
        service.send(
            [framed(1, avro(EVENT, event)) for event in events],
            [
                framed(2, avro(LABEL, {"id": str(each["id"]), "label": bool(each["label"])}))
                for each in labels
            ],
        )
        status = worker.until(lambda status: status["registry_trouble"], 600)
        assert "registry" in [problem["kind"] for problem in status["problems"]]
        assert (status["events_scored"], status["dead_letters"]) == (0, {})
        page = call(f"http://127.0.0.1:{worker.port}/").text
        assert "it answers with status 404" in page
        assert "no model yet" in page
        assert "p@ss" not in page + json.dumps(status)
        assert "p%40ss" not in page + json.dumps(status)

        registry.failing = None
        assert worker.until(serving_from(1800))["registry_trouble"] is None
        registry.asked.clear()
        event = {"id": 7, "site": "s9", "slot": {"w": 300}}
        good = framed(1, avro(EVENT, event))
        bad = [good[:-2], good + b"more", framed(99, b"x"), framed(3, b"x"), b"\0", framed(5, b"x")]
        service.send([*bad, None, good, event, framed(4, json.dumps(event).encode())], [framed(2, b"\xff")])
        first, *others = service.scores(2003)[2000:]
        assert first["probability"] > 0.6
        assert [each["probability"] for each in others] == pytest.approx([first["probability"]] * 2, 0.05)

        worker.until(lambda status: status["dead_letters"] == {"bad_avro": 6, "bad_json": 1})
        letters = service.dead_letters(7)
        reasons = {letter.value(): dict(letter.headers())["reason"].decode() for letter in letters}
        assert set(reasons) == {*bad, framed(2, b"\xff")}
        assert reasons[bad[2]] == "bad_avro: the registry has no schema 99"
        assert "has no subjects/gone/versions/1" in reasons[bad[5]]
        assert "PROTOBUF" in reasons[bad[3]]
        assert "/base/schemas/ids/1" not in registry.asked
        assert "p@ss" not in service.logs()
        assert "p%40ss" not in service.logs()


def test_a_decimal_past_the_limit_is_refused():
    decode = decoder_of(
        1, [json.dumps({"type": "bytes", "logicalType": "decimal", "precision": 200, "scale": 1})]
    )
    assert decode(avro("bytes", b"\xff" * 64)) == b"-0.1"
    with pytest.raises(ValueError, match="does not fit"):
        decode(avro("bytes", b"\x7f" * 65))


def test_every_type_of_avro_becomes_json():
    schema = record(
        "All",
        price={"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
        time={"type": "long", "logicalType": "timestamp-millis"},
        mail_base64="bytes",
        kind={"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
        tags={"type": "array", "items": ["null", "string"]},
        more={"type": "map", "values": "double"},
    )
    value = {"price": Decimal("1.40"), "time": datetime(2024, 1, 2, tzinfo=UTC), "mail_base64": b"\xffa"}
    value |= {"kind": "B", "tags": ["x", None], "more": {"a": 0.5, "b": float("nan")}}
    assert decoder_of(1, [json.dumps(schema)])(avro(schema, value)) == (
        b'{"price":1.40,"time":"2024-01-02T00:00:00+00:00","mail_base64":"/2E=","kind":"B",'
        b'"tags":["x",null],"more":{"a":0.5,"b":null}}'
    )


@pytest.mark.parametrize(
    ("schema", "data", "text"),
    [
        (["null", "ads.Slot"], b"\2\6", b'{"w":3}'),
        ("ads.Slot", b"\6", b'{"w":3}'),
        (record("A") | {"fields": [{"name": "a", "type": "string", "default": None}]}, b"\2x", b'{"a":"x"}'),
        (record("A", id=["null", {"type": "string", "logicalType": "uuid"}]), b"\2\0", b'{"id":""}'),
    ],
)
def test_what_registries_accept_and_a_strict_parser_would_not_is_read(schema, data, text):
    assert decoder_of(1, [json.dumps(SLOT), json.dumps(schema)])(data) == text


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (record("Link", next=["null", "Link"]), "contains itself"),
        (record("Many", items={"type": "array", "items": record("Empty", nothing="null")}), "take no bytes"),
        (record("Odd", a="Unknown"), "Unknown"),
    ],
)
def test_a_schema_that_cannot_be_read_safely_refuses_its_records(schema, cause):
    with pytest.raises(ValueError, match=cause):
        decoder_of(1, [json.dumps(schema)])(b"\0")


@given(st.data())
def test_damaged_data_is_json_or_is_refused(data):
    decode = decoder_of(1, [json.dumps(SLOT), json.dumps(EVENT)])
    good = avro(EVENT, {"id": 1 << 40, "site": "news.example", "slot": {"w": 300}})
    cut = data.draw(st.integers(0, len(good)))
    try:
        text = decode(good[:cut] + data.draw(st.binary(max_size=12)) + good[cut + 1 :])
    except ValueError as error:
        assert "schema 1" in str(error)
    else:
        assert json.loads(text).keys() == {"id", "site", "slot"}
