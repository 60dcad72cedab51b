"""Scored events, and the JSON that is published for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from oddsmith_core.batches import Batch, Events, Sightings
from oddsmith_core.config import Config
from oddsmith_core.jit import inline, kernel
from oddsmith_core.ragged import Ragged, copy_run
from oddsmith_core.reasons import no_reasons

_COMMA, _CLOSE = b",]"


@dataclass(frozen=True)
class Scored(Batch):
    """Before the first model, `models` are 0 and the figures are NaN."""

    evidence: Ragged
    probabilities: np.ndarray
    """One for each event with two classes, and a row for each with more."""
    scores: np.ndarray
    percentiles: np.ndarray
    flags: np.ndarray
    models: np.ndarray
    reasons: Ragged

    @classmethod
    def blank(cls, evidence: Ragged, classes: int) -> "Scored":
        count = len(evidence)
        nothing = np.full(count, np.nan)
        probabilities = nothing if classes == 2 else np.full((count, classes), np.nan)
        flags, models = np.zeros(count, np.bool_), np.zeros(count, np.int64)
        return cls(evidence, probabilities, nothing, nothing, flags, models, no_reasons(count))

    def sightings(self, events: Events, times: np.ndarray) -> Sightings:
        return Sightings(events.ids, times, events.labels, events.audited, self.evidence)


def to_records(heads: Ragged, scored: Scored, config: Config, reasons: Sequence[Any] | None = None) -> Ragged:
    """Each record is its head, its figures with their names, and one of a few endings."""
    names = [b',"probability":', b',"percentile":', b',"score":']
    figures = [scored.probabilities, scored.percentiles.round(3), scored.scores]
    choices = scored.flags.astype(np.int64)
    if len(config.classes) > 2:
        choices = scored.probabilities.argmax(axis=1)
        figures = [scored.probabilities.max(axis=1), *figures[1:], scored.probabilities]
        names += [b"," + orjson.dumps(name) + b":" for name in config.classes]
        names[3] = b',"probabilities":{' + names[3][1:]
    kinds = scored.models * len(config.classes) + choices
    distinct, chosen = _distinct(kinds)
    endings = [_ending(kind, config) for kind in distinct.tolist()]
    if reasons is None:
        endings = [ending + b"}" for ending in endings]
    else:
        pairs = zip(chosen.tolist(), reasons, strict=True)
        endings = [endings[kind] + b',"reasons":' + orjson.dumps(each) + b"}" for kind, each in pairs]
        chosen = np.arange(len(scored))
    numbers = orjson.dumps(
        np.column_stack(figures)[scored.models > 0].ravel(), option=orjson.OPT_SERIALIZE_NUMPY
    )
    texts, digits = Ragged.from_bytes(names + endings), np.frombuffer(numbers, np.uint8)
    pieces = heads.starts, heads.values, texts.starts, texts.values
    return Ragged(*_weave(*pieces, len(names), chosen, scored.models, digits))


def _ending(kind: int, config: Config) -> bytes:
    model, choice = divmod(kind, len(config.classes))
    many = len(config.classes) > 2
    fields: dict[str, Any] = {}
    if not model:
        fields = dict.fromkeys(["probability", "percentile", "score", *["probabilities"] * many])
    if many:
        fields["class"] = config.classes[choice] if model else None
    fields["model"] = model or None
    if config.false_positive_rate is not None:
        fields["flag"] = bool(choice) if model else None
    return (b"}," if many and model else b",") + orjson.dumps(fields)[1:-1]


@kernel
def _distinct(kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The few values that occur, and each one's place among them."""
    distinct, places, count = np.empty_like(kinds), np.empty_like(kinds), 0
    for row, kind in enumerate(kinds):
        distinct[count], place = kind, 0
        while distinct[place] != kind:
            place += 1
        places[row], count = place, max(count, place + 1)
    return distinct[:count], places


@inline
def _put(source: np.ndarray, first: int, last: int, target: np.ndarray, at: int) -> int:
    copy_run(source, first, target, at, last - first)
    return at + last - first


@kernel
def _weave(
    head_starts: np.ndarray,
    heads: np.ndarray,
    text_starts: np.ndarray,
    texts: np.ndarray,
    figures: int,
    endings: np.ndarray,
    models: np.ndarray,
    digits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`texts` are the figures' names and then the endings. `digits` is a JSON list of all the figures."""
    size = len(heads) + len(digits) + len(endings) * text_starts[figures]
    for ending in endings:
        size += text_starts[figures + ending + 1] - text_starts[figures + ending]
    starts, records = np.zeros(len(head_starts), np.int64), np.empty(size, np.uint8)
    at, read = 0, 1
    for row, ending in enumerate(endings):
        at = _put(heads, head_starts[row], head_starts[row + 1], records, at)
        for figure in range(figures if models[row] else 0):
            at = _put(texts, text_starts[figure], text_starts[figure + 1], records, at)
            while digits[np.uint64(read)] != _COMMA and digits[np.uint64(read)] != _CLOSE:
                records[np.uint64(at)] = digits[np.uint64(read)]
                at, read = at + 1, read + 1
            read += 1
        at = _put(texts, text_starts[figures + ending], text_starts[figures + ending + 1], records, at)
        starts[row + 1] = at
    return starts, records[:at]
