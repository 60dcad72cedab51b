"""The labels of a file: which spellings occur, and which classes they make."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from oddsmith.errors import UserError
from oddsmith.files.parts import listed
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.classes import USUAL, Classes, spelling

MAX_FOUND_CLASSES = 1000
_MAX_SPELLINGS = 2**15 - 1
_STRAY_SHARE = 0.05
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "\\n", "-", "?"}

log = logging.getLogger(__name__)


class Spellings:
    """Numbers each label's text as it is met, since the classes are known only at the end of the file."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._codes: dict[str, int] = {}
        self._counts: Counter[str] = Counter()
        self._first_rows: dict[str, int] = {}

    def encode(self, cells: pa.Array, first_row: int) -> np.ndarray:
        encoded = cells.dictionary_encode()
        texts, indices = encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
        codes = [self._codes.setdefault(text, len(self._codes)) for text in texts]
        if len(self._codes) > _MAX_SPELLINGS:
            raise self._too_many()
        # The dictionary is in the order of first appearance.
        firsts = np.maximum.accumulate(indices).searchsorted(np.arange(len(texts))).tolist()
        for text, first, count in zip(texts, firsts, np.bincount(indices + 1)[1:].tolist(), strict=True):
            self._counts[text] += count
            self._first_rows.setdefault(text, first_row + first)
        return np.array([*codes, NO_LABEL], np.int16)[indices]

    def as_written(self, settings: Settings) -> tuple[tuple[str, ...], np.ndarray]:
        """Each spelling as a class of its own, and the table from codes to them."""
        kept = set(map(spelling, settings.classes))
        table = [
            NO_LABEL if spelling(text) in _MISSING - kept else code for text, code in self._codes.items()
        ]
        return tuple(self._codes), np.array([*table, NO_LABEL], np.int16)

    def as_classes(self, settings: Settings) -> tuple[tuple[str, ...], np.ndarray, int]:
        """The classes, the table from codes to them, and how many labels are of no class."""
        classes = Classes(settings.classes or self._found(settings))
        table = np.full(len(self._codes) + 1, NO_LABEL, np.int16)
        strays = []
        for text, code in self._codes.items():
            try:
                table[code] = classes.parse(text)
            except ValueError:
                if spelling(text) not in {*_MISSING, "none"}:
                    strays.append(text)
        unreadable = sum(self._counts[text] for text in strays)
        if strays:
            problem = (
                f"{self._name} has labels that are none of the classes {listed(classes.names)}: "
                f"{listed(strays, 5)} ({unreadable:,} in all, "
                f"the first in row {self._first_rows[strays[0]]:,})."
            )
            if (table == NO_LABEL).all():
                raise UserError(f"{problem} Check --classes.")
            log.warning("%s Those rows count as unlabelled. To learn from them, set --classes.", problem)
        return classes.names, table, unreadable

    def _found(self, settings: Settings) -> Sequence[str]:
        counts: Counter[str] = Counter()
        names: dict[str, str] = {}
        for text, count in sorted(self._counts.items()):
            if (key := spelling(text)) not in _MISSING:
                counts[key] += count
                names.setdefault(key, key if key.lstrip("-").isdigit() else text)
        usual: dict[str, int] = {}
        for key in counts:
            with suppress(ValueError):
                usual[key] = Classes().parse(key)
        others = sum(count for key, count in counts.items() if key not in usual and key != "none")
        # Beside both of the usual two, a few other labels are slips. So are more of them, where the
        # usual two are themselves spelled in several ways: nobody names classes like that.
        allowed = counts.total() * (0.5 if len(usual) > 2 else _STRAY_SHARE)
        if not others or (len(set(usual.values())) == 2 and (others <= allowed or others == 1)):
            return USUAL
        if len(names) > MAX_FOUND_CLASSES:
            raise self._too_many()
        if len(names) == 1:
            (only,) = names.values()
            if settings.unlabelled == "negative":
                return f"not {only}", only
            raise UserError(
                f"Every label in {self._name} is {only!r:.40}. If rows with no label are the other class, "
                "set --unlabelled negative."
            )
        # Whole numbers go by size, 9 before 10.
        return [names[key] for key in sorted(names, key=lambda key: key.zfill(20) if key.isdigit() else key)]

    def _too_many(self) -> UserError:
        return UserError(
            f"{self._name} has more than {MAX_FOUND_CLASSES:,} different labels, such as "
            f"{listed(list(self._codes)[:3])}. Check --label-field, or name the classes with --classes."
        )
