"""Vowpal Wabbit's text format, and LIBSVM's, which is the same with one namespace and no bar.

Each line is rewritten as the JSON event that a producer would send for it:

    1 'a7|site news sport |n price:1.5 city:oslo
    {"label": "1", "id": "a7", "site": ["news", "sport"], "n.price": 1.5, "n.city": "oslo"}
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import orjson

from oddsmith.errors import UserError
from oddsmith.files.opening import Input, not_utf8
from oddsmith.settings import Settings

_UNNAMED = "features"
"""The field of the bare features that have no namespace."""
_LABELLED = re.compile(rb"(?:[-+.\d][^\s|]* +)+[^\s|]* *\|.*")
_UNLABELLED = re.compile(rb"(?:'[^\s|]*|shared)? *\|\S* .*")
_LIBSVM = re.compile(rb"[-+]?[\d.]+(?: +qid:\d+)?(?: +\d+:[-+.:\deE]+)* *(?:#.*)?")


class _BadLine(Exception):
    pass


def recognizes(head: bytes) -> bool:
    """Whether a file's first bytes are in one of the two formats. Their last line may be cut off."""
    lines = [line.strip() for line in head.splitlines()]
    lines = [line for line in lines[:-1] or lines if line and not line.startswith(b"#")]
    if lines and all(_LABELLED.fullmatch(line) or _UNLABELLED.fullmatch(line) for line in lines[:3]):
        return True
    return b":" in b"".join(lines) and all(map(_LIBSVM.fullmatch, lines))


def to_json_lines(file: Input, settings: Settings) -> Iterator[bytes]:
    """A line for each line, so that they keep their numbers."""
    for number, line in enumerate(file.lines(), 1):
        try:
            text = line.decode()
            yield (orjson.dumps(_event(text, settings)) if text.strip()[:1] not in "#" else b"") + b"\n"
        except UnicodeDecodeError:
            raise not_utf8(f"Line {number:,} of {file.name}") from None
        except _BadLine as refusal:
            raise UserError(f"Line {number:,} of {file.name} {refusal}") from None


def _event(line: str, settings: Settings) -> dict[str, Any]:
    if "|" not in line:
        if not _LIBSVM.fullmatch(line.strip().encode()):
            raise _BadLine(f"has no | before its features: {line.strip()!r:.100}. Mend or remove it.")
        line = line.partition("#")[0].strip().replace(" ", " | ", 1) + " |"
    opening, *namespaces = line.split("|")
    event: dict[str, Any] = {}
    for namespace in namespaces:
        _add_features(event, namespace)
    for field in (settings.label_field, settings.id_field):
        if field in event:
            event[f"{field}_"] = event.pop(field)
    return _opening(opening, settings) | event


def _opening(text: str, settings: Settings) -> dict[str, Any]:
    """The label, the importance and the tag, which begins with a quote or touches the bar."""
    words, fields = text.split(), dict[str, Any]()
    if words and (words[-1].startswith("'") or not text[-1].isspace()):
        fields[settings.id_field] = words.pop().removeprefix("'")
    numbers = [_number(word) for word in words]
    if len(numbers) > 3 or None in numbers:
        raise _BadLine(
            f"begins with {text.strip()!r:.60}. Of Vowpal Wabbit's labels, only a class with an optional "
            "importance is read: not costs, actions or several classes."
        )
    if words:
        fields[settings.label_field] = words[0]
    if len(words) > 1 and settings.weight_field:
        fields[settings.weight_field] = numbers[1]
    elif len(words) > 1 and numbers[1] != 1:
        raise _BadLine(f"has the importance {words[1]}. Add --weight-field weight to read it as a weight.")
    return fields


def _add_features(event: dict[str, Any], text: str) -> None:
    words = text.split()
    name, _, written = ("" if text[:1].isspace() or not words else words.pop(0)).partition(":")
    scale = _number(written or "1")
    if scale is None:
        raise _BadLine(f"scales the namespace {name!r:.40} by {written!r:.40}, which is no number. Mend it.")
    prefix, bare = f"{name}." if name else "", []
    for word in words:
        feature, colon, value = word.partition(":")
        # An index with the value 1 is one-hot: as a field of its own, each would be a column of one value.
        if not colon or not feature or (value in ("1", "1.0") and feature.isdigit()):
            bare.append(feature or word)
        else:
            number = _number(value)
            _add(event, prefix + feature, value if number is None else number * scale)
    if bare:
        _add(event, name or _UNNAMED, bare if len(bare) > 1 else bare[0])


def _add(event: dict[str, Any], field: str, value: Any) -> None:
    if field not in event:
        event[field] = value
        return
    if type(event[field]) is not list:
        event[field] = [event[field]]
    event[field] += value if type(value) is list else [value]


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
