from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.errors import UserError
from oddsmith.files.sorting import Sorter
from oddsmith_core.batches import Batch
from tests.files.reading import read

MOMENT = 1705314645  # 2024-01-15 10:30:45 UTC


@pytest.fixture
def times(saved):
    def of(*cells, **settings):
        path = saved("time,label\n" + "".join(f'"{cell}",1\n' for cell in cells))
        return [row.time for row in sorted(read(path, **settings), key=lambda row: int(row.id))]

    return of


@pytest.mark.parametrize(
    "written",
    [
        *(MOMENT * 1000**power for power in range(4)),
        "1.705314645e9",
        "2024-01-15T10:30:45Z",
        "2024-01-15 10:30:45",
        "2024-01-15T12:30:45.000+02:00",
        "2024-01-15 10:30:45 UTC",
        "2024/01/15 12:30:45 GMT+2",
        "20240115103045",
        "20240115T103045Z",
        "15.01.2024 10:30:45",
        "15/01/2024 10:30:45",
        "1/15/24 10:30:45 AM",
        "Jan 15, 2024 5:30:45 AM EST",
        "Mon, 15 Jan 2024 11:30:45 +0100",
        "15/Jan/2024:10:30:45 +0000",
        "2024-01-15 10:30:45 +0000 UTC",
        "2024-01-15 13:30:45.000000000 +0300 +03 m=+0.0012",
        "2024-01-15T11:30:45+01:00[Europe/Paris]",
        "2024-01-15 11:30:45 Europe/Paris",
        "Mon Jan 15 2024 11:30:45 GMT+0100 (Central European Standard Time)",
        "Mon Jan 15 10:30:45 +0000 2024",
    ],
)
def test_each_spelling_gives_the_same_moment(times, written):
    assert times(written) == [MOMENT]


@pytest.mark.parametrize(
    ("written", "time_format", "meant"),
    [
        ("14102100", "%y%m%d%H", "2014-10-21"),
        ("2014102107", "%Y%m%d%H", "2014-10-21 07:00"),
        ("201410210715", "%Y%m%d%H%M", "2014-10-21 07:15"),
        ("141021", "%y%m%d", "2014-10-21"),
        ("45306.4375", "spreadsheet", "2024-01-15 10:30"),
    ],
)
def test_digits_that_may_be_a_date_are_asked_about(times, written, time_format, meant):
    with pytest.raises(UserError, match=f"Row 1 .* --time-format {time_format} or --time-format epoch"):
        times(written)
    assert times(written, "NA", time_format=time_format)[:1] == times(meant)
    assert times(written, time_format="epoch") in ([float(written)], [float(written) / 1000])


def test_epoch_seconds_that_spell_a_date_by_chance_are_seconds(times):
    for seconds in (range(1705311200, 1705311260), range(1705311200, 1705311400)):
        assert times(*seconds) == list(seconds)


def test_a_time_that_does_not_fit_the_format_is_refused_with_its_row(times):
    with pytest.raises(UserError, match=r"Row 2 .* '14133100', which --time-format cannot read"):
        times("14102100", "14133100", time_format="%y%m%d%H")


def test_label_times_need_not_be_in_the_format(saved):
    (row,) = read(saved(f"time,label,label_time\n24011510,1,{MOMENT}\n"), time_format="%y%m%d%H")
    assert (row.time, row.label_time) == (MOMENT - 1845, MOMENT)


@pytest.mark.parametrize(
    ("field", "cells", "cause"),
    [
        ("timestamp", range(MOMENT, MOMENT - 9, -1), "newest first"),
        ("Zeit", [f"2024-01-{day}" for day in range(29, 19, -1)], "newest first"),
        ("created_at", [MOMENT + n * 7 % 10 for n in range(10)], "out of order"),
    ],
)
def test_rows_that_an_unnamed_time_shows_to_be_out_of_order_are_refused(saved, field, cells, cause):
    path = saved(f"{field},label\n" + "".join(f"{cell},1\n" for cell in cells))
    with pytest.raises(UserError, match=f"{cause}.* --time-field {field}"):
        read(path)
    assert read(path, ignore=(field,))[0].id == "1"
    assert read(path, time_field=field)[0].time > 1e9


def test_other_dates_do_not_stop_a_file(saved, caplog):
    assert read(saved("signup_date,label\n" + "".join(f"2024-01-1{n * 7 % 10},1\n" for n in range(10))))
    assert not caplog.text
    assert read(saved("ts,label\n" + "".join(f"{MOMENT + (n ^ 1)},1\n" for n in range(20))))
    assert "--time-field ts" in caplog.text


def test_spellings_may_be_mixed(times):
    assert times(MOMENT, "2024-01-15T10:30:45Z", "15 Jan 2024 10:30:45") == [MOMENT] * 3


def test_the_order_of_day_and_month_is_shown_or_asked_for(times):
    with pytest.raises(UserError, match=r"Row 1 .* '01/02/2024'.* --date-order"):
        times("01/02/2024")
    assert times("01/02/2024", date_order="month-first") == times("2024-01-02")
    assert times("01/02/2024", "13/02/2024") == times("2024-02-01", "2024-02-13")


@pytest.mark.parametrize("written", ["soon", "10:30", "2024-02-30", "1e30", "2024-01-15 10:30 IST"])
def test_what_is_no_time_is_refused_with_its_row(times, written):
    with pytest.raises(UserError, match=f"Row 2 .* '{written}'"):
        times(MOMENT, written)


def test_a_row_with_no_time_follows_the_one_above(times):
    assert times("", 100, "", "n/a", 50) == [49, 100, 101, 102, 50]


def test_a_label_is_never_known_before_its_row(saved, caplog):
    rows = read(saved("time,label,label_time\n100,1,40\n100,1,\n"), label_delay=5)
    assert [row.label_time for row in rows] == [100, 105]
    assert "before their own rows" in caplog.text


@dataclass(frozen=True)
class Keyed(Batch):
    keys: np.ndarray
    numbers: np.ndarray


@given(
    st.lists(st.lists(st.integers(0, 20), max_size=40), min_size=1, max_size=12), st.sampled_from([512, 4096])
)
def test_the_sort_is_stable_however_little_fits_in_memory(batches, run_bytes):
    sorter, keys = Sorter(Keyed, lambda rows: (rows.keys, rows.numbers), run_bytes), []
    for batch in batches:
        sorter.add(Keyed(np.array(batch, float), len(keys) + np.arange(len(batch))))
        keys += batch
    for _ in range(2):
        assert [n for rows in sorter for n in rows.numbers] == sorted(range(len(keys)), key=keys.__getitem__)
    sorter.close()
