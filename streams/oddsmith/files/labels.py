"""The labels of a file: which spellings occur, and which classes they make."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations

import numpy as np
import pyarrow as pa

from oddsmith.errors import UserError
from oddsmith.files.parts import listed
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.labels import USUAL, Classes, spelling

MAX_FOUND_CLASSES = 1000
_MAX_SPELLINGS = 2**15 - 1
_STRAY_SHARE = 0.05
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "\\n", "-", "?"}
_ALWAYS_NEGATIVE = {"0", "false", "no", "ham", "none", "negative"}
_NEGATIVE = _ALWAYS_NEGATIVE | {"-1", "n", "f", "neg", "impression", "imp", "view", "legit", "legitimate"}
_NEGATIVE |= {"normal", "benign", "genuine", "clean", "ok"}
_POSITIVE = {"1", "true", "yes", "spam", "click", "positive", "y", "t", "pos", "clicked", "conversion"}
_POSITIVE |= {"purchase", "install", "junk", "phishing", "fraud", "malicious"}

log = logging.getLogger(__name__)


def _negative_among(spellings: Sequence[str]) -> str | None:
    """The class that is plainly the negative one, if there is such."""
    if len(spellings) == 2:
        for one, other in permutations(spellings):
            denies = re.fullmatch(rf"(?:no|not|non|un)[ _-]?{re.escape(other)}", one)
            if denies or (other in _POSITIVE and one in _NEGATIVE):
                return one
            if (one in _ALWAYS_NEGATIVE and other not in _NEGATIVE) or (
                other == "spam" and one not in _POSITIVE
            ):
                return one
        return None
    negatives = [each for each in spellings if each in _ALWAYS_NEGATIVE | {"impression"}]
    return negatives[0] if len(negatives) == 1 else None


class Spellings:
    """Numbers each label's text as it is met, since the classes are known only at the end of the file."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.strays: list[int] = []
        """The codes that `as_classes` found to be of no class."""
        self._codes: dict[str, int] = {}
        self._has_blanks = False
        self._counts: Counter[str] = Counter()
        self._first_rows: dict[str, tuple[str, int]] = {}

    def encode(self, cells: pa.Array, file: str, first_row: int) -> np.ndarray:
        self._has_blanks |= cells.null_count > 0
        encoded = cells.dictionary_encode()
        texts, indices = encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
        codes = [self._codes.setdefault(text, len(self._codes)) for text in texts]
        if len(self._codes) > _MAX_SPELLINGS:
            raise self._too_many()
        # The dictionary is in the order of first appearance.
        firsts = np.maximum.accumulate(indices).searchsorted(np.arange(len(texts))).tolist()
        for text, first, count in zip(texts, firsts, np.bincount(indices + 1)[1:].tolist(), strict=True):
            self._counts[text] += count
            self._first_rows.setdefault(text, (file, first_row + first))
        return np.array([*codes, NO_LABEL], np.int16)[indices]

    def are_partial(self, table: np.ndarray) -> bool:
        """Whether, by this table from codes to classes, some rows have a label and some have none."""
        is_class = table[:-1] != NO_LABEL
        return bool(is_class.any() and (self._has_blanks or not is_class.all()))

    def as_written(self, settings: Settings) -> tuple[tuple[str, ...], np.ndarray]:
        """Each spelling as a class of its own, and the table from codes to them."""
        kept = set(map(spelling, settings.classes))
        table = [
            NO_LABEL if spelling(text) in _MISSING - kept else code for text, code in self._codes.items()
        ]
        return tuple(self._codes), np.array([*table, NO_LABEL], np.int16)

    def as_classes(self, settings: Settings, any_order: bool) -> tuple[tuple[str, ...], np.ndarray, int]:
        """The classes, the table from codes to them, and how many labels are of no class."""
        classes = Classes(settings.classes or self._found(settings, any_order))
        table = np.full(len(self._codes) + 1, NO_LABEL, np.int16)
        strays = []
        for text, code in self._codes.items():
            try:
                table[code] = classes.parse(text)
            except ValueError:
                if spelling(text) not in {*_MISSING, "none"}:
                    strays.append(text)
        unreadable = sum(self._counts[text] for text in strays)
        self.strays = [self._codes[text] for text in strays]
        if strays:
            file, row = self._first_rows[strays[0]]
            problem = (
                f"{file} has labels that are none of the classes {listed(classes.names)}: "
                f"{listed(strays, 5)} ({unreadable:,} in all, "
                f"the first in row {row:,})."
            )
            if (table == NO_LABEL).all():
                raise UserError(f"{problem} Check --classes.")
            log.warning("%s Those rows count as unlabelled. To learn from them, set --classes.", problem)
        return classes.names, table, unreadable

    def _found(self, settings: Settings, any_order: bool) -> Sequence[str]:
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
        keys = sorted(names, key=lambda key: key.zfill(20) if key.isdigit() else key)
        if negative := _negative_among(keys):
            keys.sort(key=lambda key: key != negative)
        elif settings.unlabelled == "negative" or (len(keys) == 2 and not any_order):
            found = [names[key] for key in keys]
            raise UserError(
                f"The labels of {self._name} are {listed(found)}, and it is not clear which is the negative "
                f"class. Name them with --classes, the negative first, as in --classes {','.join(found):.200}"
            )
        return [names[key] for key in keys]

    def _too_many(self) -> UserError:
        return UserError(
            f"{self._name} has more than {MAX_FOUND_CLASSES:,} different labels, such as "
            f"{listed(list(self._codes)[:3])}. Check --label-field, or name the classes with --classes."
        )
