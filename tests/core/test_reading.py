"""Ids, passed fields, weights and labels."""

import pickle
from functools import reduce

import numpy as np
import orjson
import pytest

from bench.mail.hostile import nested
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.config import Schema
from oddsmith_core.features import limits
from oddsmith_core.features.reader import Reader
from tests.core.records import READER, batch, refusal


def heads(events):
    return [orjson.loads(head + b"}") for head in events.heads.to_bytes()]


def read_labels(*records, keys=None, reader=READER):
    return reader.labels(batch(*records), keys and batch(*keys), np.arange(len(records), dtype=float))


def test_the_id_is_the_field_then_the_key_then_the_position():
    records = batch({"id": "own"}, {"id": None}, {"id": ""}, {})
    events, _ = READER.events(records, batch(b"k0", b"k1", b"", b""), "ads:3", np.array([7, 8, 0, 2**40]))
    assert heads(events) == [{"id": name} for name in ("own", "k1", "ads:3:0", f"ads:3:{2**40}")]


@pytest.mark.parametrize("key", [b"plain", b'a "quote"\n', "日本".encode(), b"\x00\xff\xfe"])
def test_a_label_joins_by_the_same_key_or_by_the_id_that_was_published(key):
    events, _ = READER.events(batch({}), batch(key))
    labels, _ = read_labels({"label": 1}, heads(events)[0] | {"label": 1}, keys=[key, b""])
    assert labels.ids.tolist() == [events.ids[0]] * 2


def test_an_id_is_the_same_as_a_number_and_as_text():
    events, _ = READER.events(batch({"id": 70}, {"id": "70"}, {"id": 70.0}, {"id": "070"}, {"id": 7}))
    assert len(set(events.ids[:3])) == 1
    assert len(set(events.ids)) == 3
    assert [head["id"] for head in heads(events)[:2]] == [70, "70"]


def test_the_usual_names_count_in_capitals_and_the_exact_spelling_wins():
    events, _ = READER.events(batch({"ID": "a", "LABEL": 1}, {"Id": "x", "id": "b", "ID": "y"}))
    assert (heads(events), events.labels.tolist()) == ([{"id": "a"}, {"id": "b"}], [1, NO_LABEL])


def test_so_do_the_names_that_settings_give_but_for_single_letters():
    reader = Reader(Schema(label_field="clicked", time_field="t"))
    events, _ = reader.events(batch({"CLICKED": 1, "T": "hot"}))
    assert (events.labels.tolist(), list(reader.names.values())) == ([1], ["T"])


def test_passed_fields_are_copied_onto_one_line():
    reader = Reader(Schema(id_field="a.uid", passed=("slot", "slot.w", "time", 'q"', "id", "absent")))
    event = {"a": {"uid": 'é"'}, "slot": {"w": 3, "l": ["\n"]}, "time": None, 'q"': "<b>", "id": 9}
    events, _ = reader.events(batch(orjson.dumps(event, option=orjson.OPT_INDENT_2)))
    assert heads(events) == [{"id": 'é"', "slot": event["slot"], "slot.w": 3, "time": None, 'q"': "<b>"}]
    assert b"\n" not in events.heads.to_bytes()[0]


def test_weights():
    reader = Reader(Schema(weight_field="w"))
    events, _ = reader.events(batch({"w": 2.5}, {"w": "3"}, {"w": 0}, {"w": None}, {}))
    assert events.weights.tolist() == [2.5, 3, 0, 1, 1]
    assert {refusal({"w": bad}, reader) for bad in (-1, "heavy", [1], 1e300, True)} == {"bad_weight"}


def test_an_event_with_an_unreadable_label_is_scored_and_reported():
    spellings = [1, "Spam ", False, None, "", "maybe", {"a": 1}]
    events, rejections = READER.events(batch(*({"label": each, "audit": each == 1} for each in spellings)))
    assert events.labels.tolist() == [1, 1, 0] + [NO_LABEL] * 4
    assert events.audited.tolist() == [True] + [False] * 6
    assert [(each.index, each.kind) for each in rejections] == [(5, "bad_label"), (6, "bad_label")]
    assert "'maybe'" in rejections[0].detail


def test_places_hold_across_a_batch_of_several_megabytes():
    records = [{"pad": "x" * 5000} if i % 100 else b"{" for i in range(700)]
    events, rejections = READER.events(batch(*records), origin="f")
    assert [each.index for each in rejections] == list(range(0, 700, 100))
    assert [head["id"] for head in heads(events)] == [f"f:{i}" for i in range(700) if i % 100]
    assert events.indices.tolist() == [i for i in range(700) if i % 100]


def test_label_records():
    records = [{"id": 1, "label": "yes", "audit": True}, {"id": 1, "label": None}, b"", {"label": 0}]
    records += [b"", {"label": 1}, {"id": 1}, {"id": 1, "label": "maybe"}, b"{"]
    labels, rejections = read_labels(*records, keys=[b"other", b"", b"1", b"1"] + [b""] * 5)
    assert labels.labels.tolist() == [1, NO_LABEL, NO_LABEL, 0]
    assert labels.audited.tolist() == [True, False, False, False]
    assert labels.times.tolist() == [0, 1, 2, 3]
    assert len(set(labels.ids)) == 1
    assert [each.kind for each in rejections] == ["no_id", "no_id", "bad_label", "bad_label", "bad_json"]


def test_the_default_label_fills_only_label_records_that_name_none():
    reader = Reader(Schema(default_label="click"))
    records = {"id": 1}, {"id": 2, "label": 0}, {"id": 3, "label": None}, {"id": 4, "label": "maybe"}
    labels, rejections = read_labels(*records, reader=reader)
    assert (labels.labels.tolist(), len(rejections)) == ([1, 0, NO_LABEL], 1)
    assert reader.events(batch({"id": 1}))[0].labels.tolist() == [NO_LABEL]


def test_named_classes():
    reader = Reader(Schema(classes=("cat", "dog", "eel"), label_field="y.kind"))
    assert reader.classes == ("cat", "dog", "eel")
    assert reader.events(batch({"y": {"kind": "Eel"}}))[0].labels.tolist() == [2]


def test_no_records():
    assert len(READER.events(batch())[0]) == len(read_labels()[0]) == 0


def test_a_label_in_quotes_is_not_taken_for_a_number_with_the_same_spelling():
    events, rejections = READER.events(batch(b'{"label":"1e0"}', b'{"label":1e0}'))
    assert (events.labels.tolist(), [each.index for each in rejections]) == ([-1, 1], [0])


def test_a_reader_can_be_pickled_for_another_process():
    reader = Reader(Schema(ignored=("mail.headers.x-note",)))
    records = batch({"mail": "Subject: an offer\nX-Note: hidden\n\nHello"})
    expected = reader.events(records)[0].features.values.tolist()
    assert pickle.loads(pickle.dumps(reader)).events(records)[0].features.values.tolist() == expected


def test_the_longest_and_deepest_name_is_described_whole():
    names = ["é" * 31] * (limits.DEPTH - 1)
    names.append("n" * (limits.NAME_BYTES - len(".".join(names).encode()) - 1))
    record = reduce(lambda value, name: {name: value}, reversed(names), "text")
    assert [*READER.describe(orjson.dumps(record)).values()] == [(".".join(names), "text")]


def test_a_field_beside_a_message_is_named_as_the_message_is():
    reader = Reader(Schema())
    reader.events(batch({"mail": "Subject: an offer\n\nHello", "site": {"page": "https://a.example/b"}}))
    assert {"mail.subject", "site.page", "site.page:host"} <= set(reader.names.values())


def test_each_of_many_messages_keeps_its_row_among_refused_ones():
    records = [{"mail": f"To: {i}@a.test\n\nword{i}"} for i in range(100)]
    records[31] = records[64] = {"mail": nested(2000)}
    events, rejections = READER.events(batch(*records))
    assert [each.index for each in rejections] == [31, 64]
    for row, index in enumerate(events.indices):
        alone, _ = READER.events(batch(records[index]))
        assert events.features.row(row).tolist() == alone.features.values.tolist()
        assert events.recipients[row].tolist() == alone.recipients[0].tolist()
