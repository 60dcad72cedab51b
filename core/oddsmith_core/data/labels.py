"""The classes, and the ways in which a label may spell them."""

import re
from collections.abc import Sequence

import mmh3

from oddsmith_core.batches import NO_LABEL

AUDIT_FIELD = "audit"
USUAL = ("0", "1")
_USUAL_SPELLINGS = {
    **dict.fromkeys(("0", "-1", "false", "no", "ham"), 0),
    **dict.fromkeys(("1", "true", "yes", "spam", "click"), 1),
}
_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:(?:\.0*)?(?:e\+00)?|(?<=\b0)e-\d+)")
"""Also as NumPy writes one, `1.000e+00`, and as Spark writes a decimal zero, `0E-10`."""


def spelling(label: object) -> str:
    """A label with its type, letter case and outer spaces taken away. Empty for no label.

    >>> spelling(1.0), spelling("1.0"), spelling(True), spelling("Spam "), spelling(None)
    ('1', '1', 'true', 'spam', '')
    """
    text = "" if label is None else str(label).strip().casefold()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def is_audit(value: object) -> bool:
    """Whether the value of a record's `AUDIT_FIELD` says that its label is from a random sample.

    >>> is_audit(True), is_audit(" Yes"), is_audit("1.0"), is_audit(0)
    (True, True, True, False)
    """
    return spelling(value) in ("true", "1", "yes")


def reporter_hash(name: object) -> int:
    """What stands for a reporter in every batch: 64 bits of the name's `spelling`, or 0 for no name.

    >>> reporter_hash("Ann ") == reporter_hash("ann") != 0, reporter_hash(""), reporter_hash(None)
    (True, 0, 0)
    """
    return mmh3.hash64(spelling(name).encode(errors="replace"), signed=False)[0]


class Classes:
    """Class names in order. With none, the usual two in any of their spellings; the last is positive.

    >>> Classes().parse("Spam "), Classes(("cat", "dog", "eel")).parse("DOG")
    (1, 1)
    """

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names = tuple(names) or USUAL
        self._exact = {name: index for index, name in enumerate(self.names)}
        self._spellings = (
            _USUAL_SPELLINGS
            if self.names == USUAL
            else {spelling(name): index for name, index in self._exact.items()}
        )

    def __len__(self) -> int:
        return len(self.names)

    def parse(self, label: object) -> int:
        """The index of a label's class, or `NO_LABEL` for `None` and blank text. Else a `ValueError`."""
        if isinstance(label, str) and label in self._exact:
            return self._exact[label]
        text = spelling(label)
        if not text:
            return NO_LABEL
        if text not in self._spellings:
            known = list(self._spellings)
            listed = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
            raise ValueError(
                f"the label {label!r:.60} is none of {listed}; name other classes with --classes"
            )
        return self._spellings[text]
