import asyncio
import json
import uuid

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from oddsmith import publishing
from oddsmith.cli import group
from oddsmith.errors import UserError
from oddsmith.files import Rows, open_rows
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from tests.service.clients import Client


@pytest.fixture
def topics():
    return [f"{uuid.uuid4().hex}-{feed}" for feed in ("events", "labels")]


@pytest.fixture
def send(kafka, topics):
    def run(*arguments):
        flags = ["--brokers", kafka.address, "--events-topic", topics[0], "--labels-topic", topics[1]]
        return CliRunner().invoke(group, ["send", *map(str, arguments), *flags], catch_exceptions=False)

    return run


def everything_in(kafka, topic):
    return Client(kafka.address).read(topic)


def rows_of(times, label_times, labels):
    ids = [str(number).encode() for number in range(len(times))]
    events = Ragged.from_bytes([b'{"id":%s}' % each for each in ids])
    columns = np.array(times, float), np.array(labels, np.int16), np.array(label_times, float)
    return Rows(events, Ragged.from_bytes(ids), *columns, np.arange(len(ids)))


@pytest.mark.kafka
def test_events_go_without_labels_and_labels_in_the_order_known(kafka, topics, send, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,time,site,label,label_time,audit\n"
        'b,20,y,Spam,21,true\n"a""é",10,x,1,500,\nc,30,z,,,\nd,40,z,maybe,41,\n',
        encoding="utf-8",
    )
    result = send(tmp_path / "a.csv", "--partitions", 1)
    assert result.stdout == f"Sent 4 events to {topics[0]} and 3 labels to {topics[1]}.\n"
    events, labels = (everything_in(kafka, topic) for topic in topics)
    assert [each.key().decode() for each in events] == ['a"é', "b", "c", "d"]
    assert json.loads(events[0].value()) == {"id": 'a"é', "time": "10", "site": "x"}
    assert [json.loads(each.value()) for each in labels] == [
        {"id": "b", "label": "Spam", "audit": True},
        {"id": "d", "label": "maybe"},
        {"id": 'a"é', "label": 1},
    ]


@pytest.mark.kafka
@pytest.mark.parametrize("with_events", [True, False])
def test_labels_kept_apart_go_out_as_they_were_written(kafka, topics, send, saved, with_events):
    events = [saved("id,time,site\na,10,x\nb,20,y\n")] * with_events
    labels = saved(
        '{"id": "a", "time": 30, "label": null}\n{"id": "old"}\n{"id": "a", "time": 15, "reporter": "ann"}\n',
        "l",
    )
    send(*events, "--labels", labels, "--default-label", "click", "--partitions", 1)
    assert [json.loads(each.value()) for each in everything_in(kafka, topics[1])] == [
        {"id": "a", "label": "click", "reporter": "ann"},
        {"id": "a", "label": None},
        {"id": "old", "label": "click"},
    ]
    assert len(everything_in(kafka, topics[0])) == 2 * with_events


@pytest.mark.kafka
def test_a_file_of_many_batches_arrives_once_and_on_every_partition(kafka, topics, send, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n" + f"{'x' * 300},0\n" * 20_000)
    send(tmp_path / "a.csv")
    for topic in topics:
        messages = everything_in(kafka, topic)
        assert sorted(int(each.key()) for each in messages) == list(range(1, 20_001))
        assert {each.partition() for each in messages} == {0, 1, 2, 3}


@pytest.mark.kafka
def test_a_row_too_large_for_the_topic_stops_everything(kafka, topics, send, tmp_path):
    (tmp_path / "a.csv").write_text(f"text,label\nsmall,0\n{'x' * 2_000_000},1\n")
    with pytest.raises(UserError, match=r"Row 2 takes .* max\.message\.bytes"):
        send(tmp_path / "a.csv")
    assert everything_in(kafka, topics[0]) == []


@pytest.mark.kafka
def test_rfc822_sends_the_raw_message(kafka, topics, send, tmp_path):
    message = b"Subject: caf\xe9\n\nbody\n"
    (tmp_path / "one.eml").write_bytes(message)
    send("--spam", tmp_path / "one.eml", "--format", "rfc822")
    (event,), (label,) = (everything_in(kafka, topic) for topic in topics)
    assert event.value() == message
    assert json.loads(label.value()) == {"id": event.key().decode(), "label": "spam"}


@pytest.mark.kafka
def test_at_a_rate_labels_go_out_among_the_events(kafka, topics):
    settings = Settings(brokers=kafka.address, events_topic=topics[0], labels_topic=topics[1])
    rows, seen = rows_of(range(8), np.arange(8) + 0.5, [1] * 8), []
    asyncio.run(publishing.publish(settings, [rows], ("0", "1"), rate=100, progress=seen.append))
    assert [(each.events, each.labels) for each in seen[:4]] == [(2, 0), (2, 2), (4, 2), (4, 4)]
    assert seen[-1] == publishing.Sent(8, 8)


@pytest.mark.parametrize(
    "content",
    [
        *(
            f'{{"id": {id}, "label": 1}}'
            for id in ("7.0", "-70.00", '"7.0"', "1.50", "1e3", '" a "', '" "', "null")
        ),
        *(f"id,label\n{id},1" for id in ("7.0", "007", "\xa0a\xa0", '"a""b"', "")),
    ],
)
def test_a_label_names_its_event_as_the_scorer_reads_the_id(saved, content):
    with open_rows(saved(content), Settings()) as source:
        (rows,) = source
    reader, label = (
        Reader(Settings().schema()),
        json.dumps({"id": rows.ids.to_bytes()[0].decode(), "label": 1}),
    )
    labels, _ = reader.labels(Ragged.from_bytes([label.encode()]), None, rows.times)
    assert reader.events(rows.events)[0].ids.tolist() == labels.ids.tolist()


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9), st.integers(NO_LABEL, 1)), min_size=1),
    st.integers(1, 7),
    st.integers(1, 5),
)
def test_every_label_follows_its_event_once_in_the_order_known(cases, batch, size):
    gaps, delays, labels = np.array(cases).T
    rows = rows_of(np.cumsum(gaps), np.cumsum(gaps) + delays, labels)
    events, known = [], []
    for step in publishing._steps([rows[i : i + batch] for i in range(0, len(rows), batch)], size):
        ids = list(map(int, step.ids.to_bytes()))
        if isinstance(step, Rows):
            assert (rows.label_times[known] < step.times[0]).all()
            events += ids
        else:
            assert set(ids) <= set(events)
            known += ids
    assert events == list(range(len(rows)))
    assert known == [i for i in np.argsort(rows.label_times, kind="stable") if labels[i] != NO_LABEL]


@pytest.mark.parametrize(
    ("flags", "message"), [([], "--brokers"), (["--rate", "0"], "--rate"), (["--rate", "nan"], "--rate")]
)
def test_mistakes_are_named_before_the_file_is_read(flags, message):
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(group, ["send", "absent.csv", *flags], catch_exceptions=False)
