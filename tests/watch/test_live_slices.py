import orjson

from oddsmith.service.watch import slices
from oddsmith.service.watch.presence import FieldPresence
from oddsmith_core.data.config import Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged


def read(reader, events):
    records = Ragged.from_bytes([*map(orjson.dumps, events)])
    return reader.events(records)[0], records


def test_the_texts_of_values_are_bounded_and_the_commonest_come_first(monkeypatch):
    monkeypatch.setattr(slices, "_NAMED_VALUES", 600)
    reader, known = Reader(Schema()), {}
    for first in (0, 1000):
        users = [f"u{first + n}" for n in range(1000)] + ["common"] * 5
        changes = slices.ValueNamer(["user"], reader).changes(
            *read(reader, [{"user": u} for u in users]), known
        )
        assert first or next(iter(changes.values())) == "common"
        known = {key: text for key, text in (known | changes).items() if text}
    assert len(known) == 600


def test_only_a_field_that_most_events_had_goes_missing_and_only_until_it_is_back():
    reader = Reader(Schema())
    presence = FieldPresence(reader.names)

    def missing(events, now=0):
        for first in range(0, len(events), 10):
            presence.add(read(reader, events[first : first + 10])[0].features, now)
        return [each["field"] for each in presence.missing(now)]

    page = {"page": "https://news.example/sport"}
    assert (
        missing([{"site": "a", **page, **({"coupon": "c"} if n % 4 == 0 else {})} for n in range(1000)]) == []
    )
    assert missing([{"site": "a"}] * 50) == []
    assert missing([{"site": "a"}] * 500) == ["page"]
    assert missing([], now=7 * 3600) == []
    assert missing([{"site": "a", **page}]) == []
