from contextlib import ExitStack, closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.errors import UserError
from oddsmith.files import Rows, join, open_rows, repeats
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.kernels.ragged import Ragged
from tests.files.reading import read

EVENTS = "id,time,site,device\na,100,x,p\nb,200,y,p\nc,300,z,q\n"
WAIT = 5


def known(rows):
    return {row.id: (row.label, row.label_time) for row in rows if row.label}


def test_clicks_join_their_impressions_by_id(saved, caplog):
    labels = [saved("ID,time\nb,260\nb,250\nx,1\n", "1.csv"), saved('{"id": "c"}\n', "2.jsonl")]
    rows = read(saved(EVENTS), labels=labels, default_label="click")
    assert known(rows) == {"b": ("1", 250), "c": ("1", 360)}
    assert "Left out 1 of 4 labels" in caplog.text


def test_a_label_may_be_corrected_or_withdrawn_but_not_by_one_of_no_class(saved):
    records = [
        ("a", 110, 1),
        ("a", 120, 0),
        ("b", 210, 1),
        ("b", 220, "null"),
        ("c", 310, 1),
        ("c", 320, '"?!"'),
    ]
    labels = "".join('{"id": "%s", "label_time": %s, "y": %s}\n' % each for each in records)  # noqa: UP031
    rows = read(saved(EVENTS), labels=saved(labels, "labels"), label_field="y")
    assert known(rows) == {"a": ("0", 120), "c": ("1", 310)}


def test_who_gave_a_label_comes_with_it_and_is_no_feature(saved):
    events = saved("id,time,label,reporter\na,1,0,ann\nb,2,0,bob\nc,3,,\n")
    labels = saved("id,time,label,reporter,audit\nb,9,1,cy,true\n", "labels")
    with open_rows(events, Settings(), labels=labels) as source:
        (rows,) = source
    assert (rows.reporters.to_bytes(), rows.audited.tolist()) == ([b"ann", b"cy", b""], [False, True, False])
    assert b"ann" not in rows.events.values.tobytes()


def test_labels_may_lie_in_the_folder_of_the_events(saved, tmp_path):
    saved(EVENTS)
    rows = read(tmp_path, labels=saved("id,label\na,1\n", "labels"))
    assert (len(rows), known(rows)) == (3, {"a": ("1", 160)})


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("id,time\na,110\n", "--default-label click"),
        ("id,label\na,1\n,1\n", "Row 2 .* has no 'id'"),
        ("id,label\n", "--labels .* has no rows"),
        ("key,label\na,1\n", "no field 'id'"),
        ("id,label\nA-1,1\n", "No label belongs.* 'A-1'.* 'a'"),
        ("id,label,clicked_at\na,1,2024-01-15\n", "--label-time-field clicked_at"),
    ],
)
def test_labels_that_cannot_be_joined_are_refused_with_the_cause(saved, labels, cause):
    with pytest.raises(UserError, match=cause):
        read(saved(EVENTS), labels=saved(labels, "labels"))


def test_labels_among_the_events_are_refused_until_the_file_is_given_as_both(saved):
    path = saved("id,time,site,device,kind,label\na,100,x,p,view,\nb,200,y,p,view,\na,230,,,click,1\n")
    with pytest.raises(UserError, match=f"row 3 has a label and the id of row 1.* --labels {path}"):
        read(path)
    rows = read(path, labels=path)
    assert (len(rows), known(rows)) == (2, {"a": ("1", 230)})


def test_a_labelled_copy_of_a_waiting_row_is_its_label(saved, caplog):
    path = saved("id,time,site,paid,label\na,100,x,,\nb,200,y,,\na,230,x,,0\nc,240,x,,0\na,250,x,9,1\n")
    rows = read(path)
    assert ([row.id for row in rows], known(rows)) == (["a", "b", "c"], {"a": ("1", 250), "c": ("0", 300)})
    assert not caplog.text
    with open_rows(path, Settings(), verbatim=True) as source:
        assert (len(source), [each.times.tolist() for each in source.label_records()]) == (3, [[230, 250]])


@pytest.mark.parametrize(
    "text", ["a,1,x,\na,2,y,1\na,3,x,0\n", "a,1,x,0\na,2,x,1\nb,3,x,\n", "a,1,x,\nb,2,x,0\na,99,x,1\n"]
)
def test_any_other_labelled_repeat_is_a_row_of_its_own(saved, text):
    assert len(read(saved(f"id,time,site,label\n{text}"), wait=50.0)) == 3


def test_a_row_whose_id_comes_again_is_no_negative(saved):
    path = saved("id,time,site,label\na,1,x,\nb,2,y,\na,3,z,1\nb,9000,y,\n")
    with open_rows(path, Settings(unlabelled="negative")) as source:
        (rows,) = source
    assert rows.outcomes("negative").tolist() == [NO_LABEL, 0, 1, 0]


@given(st.lists(st.lists(st.integers(0, 200), max_size=6), max_size=6))
def test_a_repeated_id_is_found_across_runs(batches):
    with closing(repeats.RepeatCheck()) as check, pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeats, "_RUN", 4)
        for batch in batches:
            check.add(Ragged.from_bytes([b"%d" % id for id in batch]))
        ids = [id for batch in batches for id in batch]
        assert check.any_repeats() == (len(set(ids)) < len(ids))


def rows_of(records):
    ids = Ragged.from_bytes([b"%d" % id for _, id, _ in records])
    times, labels = np.array([each[0] for each in records], float), [each[2] for each in records]
    blank = Ragged.blank(len(ids), np.uint8)
    return Rows(blank, ids, times, np.array(labels, np.int16), times, 1 + np.arange(len(ids)))


def joined_one_by_one(events, labels):
    """For each event its label, and whether its id came again while it waited with none."""
    timely, late = [[own] if own != NO_LABEL else [] for _, _, own in events], [[] for _ in events]
    for time, id, label in labels:
        before = [i for i, (t, other, _) in enumerate(events) if other == id and t <= time]
        after = [i for i, (t, other, _) in enumerate(events) if other == id and time < t <= time + WAIT]
        if before and time - events[before[-1]][0] <= WAIT:
            timely[before[-1]].append(label)
        elif after:
            timely[after[0]].append(label)
        elif before:
            late[before[-1]].append(label)
    final = [(a or b or [NO_LABEL])[-1] for a, b in zip(timely, late, strict=True)]
    return [
        (final[i], final[i] == NO_LABEL and any(o == id and t - time <= WAIT for t, o, _ in events[i + 1 :]))
        for i, (time, id, _) in enumerate(events)
    ]


RECORDS = st.lists(
    st.tuples(st.integers(0, 30), st.integers(0, 5), st.integers(NO_LABEL, 1)), max_size=25
).map(lambda records: sorted(records, key=lambda each: each[0]))


@given(RECORDS.filter(len), RECORDS, st.integers(1, 9), st.sampled_from([512, 1 << 20]))
def test_the_join_follows_the_rules_however_little_fits_in_memory(events, labels, size, run_bytes):
    batches = [rows_of(events)[first : first + size] for first in range(0, len(events), size)]
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(join, "_RUN_BYTES", run_bytes)
        rows = Rows.concatenate(list(join.Join(batches, [rows_of(labels)], WAIT, 1, stack).apply(batches)))
    found = list(zip(rows.labels.tolist(), (rows.successors > 0).tolist(), strict=True))
    assert found == joined_one_by_one(events, labels)
    assert (rows.label_times >= rows.times).all()
    assert not rows.successors[np.arange(len(rows)) + rows.successors].any()
