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
    ],
)
def test_each_spelling_gives_the_same_moment(times, written):
    assert times(written) == [MOMENT]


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
