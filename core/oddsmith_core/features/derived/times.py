"""The hour and the weekday of a value that is a time: as written in ISO 8601, and in UTC for a number."""

import numpy as np

from oddsmith_core.features.derived.fields import HOUR, WEEKDAY, add_written
from oddsmith_core.features.numbers import (
    LETTER_E,
    POINT,
    after_digits,
    is_number,
    read_digits,
    read_number,
    write_digits,
)
from oddsmith_core.features.tree import SPARE, Tree
from oddsmith_core.kernels.bytes import byte, find, helper, store

_EARLIEST, _LATEST = 1e9, 2.2e9
"""A number is taken for epoch seconds, or milliseconds, from September 2001 to September 2039."""
_LONGEST = 48
_DAYS = np.array([int.from_bytes(day, "little") for day in b"Sun Mon Tue Wed Thu Fri Sat".split()], np.uint64)
_THURSDAY = 4
"""The weekday of the epoch."""
_DASH, _SLASH, _COLON, _SPACE, _T = b"-/: T"


@helper
def derive_from_time(tree: Tree, cell: int, start: int, end: int) -> bool:
    """Whether the value is a time."""
    digits = after_digits(tree.text, start, min(end, start + _LONGEST)) - start
    if not digits or end - start > _LONGEST:
        return False
    hour, day = _of_text(tree.text, start, end) if digits == 4 else _of_number(tree.text, start, end, digits)
    if day < 0:
        return False
    if hour >= 0:
        add_written(tree, cell, HOUR, write_digits(tree.text, tree.used[SPARE], hour))
    store(tree.text, tree.used[SPARE], _DAYS[day])
    add_written(tree, cell, WEEKDAY, tree.used[SPARE] + 3)
    return True


@helper
def _of_number(text: np.ndarray, start: int, end: int, digits: int) -> tuple[int, int]:
    """The hour and the weekday, or -1 for both."""
    if digits == 1:  # Java writes a double as 1.7672256E9.
        last = max(start, end - 4)
        plausible = byte(text, start + 1) == POINT and (
            find(text, last, end, LETTER_E) < end or find(text, last, end, LETTER_E - 0x20) < end
        )
    else:
        plausible = digits == 10 or digits == 13
    if not plausible or not is_number(text, start, end):
        return -1, -1
    seconds = read_number(text, start, end, True)[1]
    seconds /= 1000 if seconds > _LATEST else 1
    if not _EARLIEST <= seconds <= _LATEST:
        return -1, -1
    hours = int(seconds) // 3600
    return hours % 24, (hours // 24 + _THURSDAY) % 7


@helper
def _of_text(text: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The hour and the weekday of `2026-01-31T13…`. A date alone has the hour -1, and other text both."""
    separator = byte(text, start + 4)
    if end - start < 10 or byte(text, start + 7) != separator or (separator != _DASH and separator != _SLASH):
        return -1, -1
    year, month = read_digits(text, start, start + 4), read_digits(text, start + 5, start + 7)
    day, hour = read_digits(text, start + 8, start + 10), -1
    if not (year > 0 and 1 <= month <= 12 and 1 <= day <= 31):
        return -1, -1
    if end - start > 10:
        if end - start < 13 or (byte(text, start + 10) != _T and byte(text, start + 10) != _SPACE):
            return -1, -1
        hour = read_digits(text, start + 11, start + 13)
        if not 0 <= hour < 24 or (end - start > 13 and byte(text, start + 13) != _COLON):
            return -1, -1
    # With years that begin in March, the leap day comes last, and months follow one pattern of lengths.
    year, month = year - (month < 3), (month + 9) % 12
    return hour, (year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day + 2) % 7
