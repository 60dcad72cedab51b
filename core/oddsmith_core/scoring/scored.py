"""Scored events, and the JSON that is published for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from oddsmith_core.batches import Batch, Events, Sightings
from oddsmith_core.data.config import Config
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.ragged import Ragged, copy_run
from oddsmith_core.model.reasons import no_reasons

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
    uncertainties: np.ndarray
    times: np.ndarray
    """As of which each was scored."""

    @classmethod
    def blank(cls, evidence: Ragged, classes: int) -> "Scored":
        count = len(evidence)
        nothing = np.full(count, np.nan)
        probabilities = nothing if classes == 2 else np.full((count, classes), np.nan)
        flags, models = np.zeros(count, np.bool_), np.zeros(count, np.int64)
        return cls(
            evidence,
            probabilities,
            nothing,
            nothing,
            flags,
            models,
            no_reasons(count),
            nothing,
            np.zeros(count),
        )

    def sightings(self, events: Events, times: np.ndarray) -> Sightings:
        return Sightings(events.ids, times, events.labels, events.audited, self.evidence, events.reporters)


def to_records(heads: Ragged, scored: Scored, config: Config, reasons: Sequence[Any] | None = None) -> Ragged:
    """Each record is its head, its figures with their names, and one of a few endings."""
    names = [b',"probability":', b',"percentile":', b',"score":']
    figures = [scored.probabilities, scored.percentiles.round(3), scored.scores]
    choices = scored.flags.astype(np.int64)
    if config.uncertainty:
        names, figures = [*names, b',"uncertainty":'], [*figures, scored.uncertainties.round(4)]
    named = np.tile(np.arange(len(names)), (len(scored), 1))
    if len(config.classes) > 2:
        choices, shown = scored.probabilities.argmax(axis=1), _shown(scored.probabilities, config.top_classes)
        shares = np.take_along_axis(scored.probabilities, shown, axis=1)
        figures = [shares.max(axis=1), *figures[1:], shares]
        opens = np.arange(shown.shape[1]) == 0
        named = np.hstack([named, len(names) + shown + len(config.classes) * opens])
        names += _class_names(config.classes)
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
    return Ragged(*_weave(*pieces, np.ascontiguousarray(named), len(names) + chosen, scored.models, digits))


def _shown(probabilities: np.ndarray, top: int | None) -> np.ndarray:
    """The classes of each record: the `top` likeliest first to last, or else all in their own order."""
    count = probabilities.shape[1]
    if top is None:
        return np.broadcast_to(np.arange(count), probabilities.shape)
    # Among equals the first class wins, as it does for the record's own `class`.
    rest, rows = probabilities.copy(), np.arange(len(probabilities))
    shown = np.empty((len(rows), min(top, count)), np.int64)
    for rank in range(shown.shape[1]):
        shown[:, rank] = rest.argmax(axis=1)
        rest[rows, shown[:, rank]] = -1
    return shown


@lru_cache(4)
def _class_names(classes: tuple[str, ...]) -> list[bytes]:
    """Each as it follows another, and then each as it opens the object."""
    return [start + orjson.dumps(name) + b":" for start in (b",", b',"probabilities":{') for name in classes]


def _ending(kind: int, config: Config) -> bytes:
    model, choice = divmod(kind, len(config.classes))
    many = len(config.classes) > 2
    fields: dict[str, Any] = {}
    if not model:
        fields = dict.fromkeys(["probability", "percentile", "score"])
        fields |= dict.fromkeys(["uncertainty"] * config.uncertainty + ["probabilities"] * many)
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
    names: np.ndarray,
    endings: np.ndarray,
    models: np.ndarray,
    digits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`names` and `endings` index `texts`, by row. `digits` is a JSON list of all the figures."""
    size = len(heads) + len(digits)
    for row, ending in enumerate(endings):
        size += text_starts[ending + 1] - text_starts[ending]
        for name in names[row]:
            size += text_starts[name + 1] - text_starts[name]
    starts, records = np.zeros(len(head_starts), np.int64), np.empty(size, np.uint8)
    at, read = 0, 1
    for row, ending in enumerate(endings):
        at = _put(heads, head_starts[row], head_starts[row + 1], records, at)
        for name in names[row, : names.shape[1] if models[row] else 0]:
            at = _put(texts, text_starts[name], text_starts[name + 1], records, at)
            while digits[np.uint64(read)] != _COMMA and digits[np.uint64(read)] != _CLOSE:
                records[np.uint64(at)] = digits[np.uint64(read)]
                at, read = at + 1, read + 1
            read += 1
        at = _put(texts, text_starts[ending], text_starts[ending + 1], records, at)
        starts[row + 1] = at
    return starts, records[:at]
