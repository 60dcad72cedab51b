"""What the three parts need to know. Durations are seconds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Schema:
    """How records are read."""

    id_field: str = "id"
    time_field: str = "time"
    label_field: str = "label"
    label_time_field: str = "label_time"
    weight_field: str | None = None
    ignored: tuple[str, ...] = ()
    passed: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """Empty for the usual two, "0" and "1", in any of their spellings."""
    default_label: str | None = None
    format: Literal["json", "rfc822"] = "json"


@dataclass(frozen=True)
class Config:
    """How events are joined, counted and learned from."""

    classes: tuple[str, ...] = ("0", "1")
    unlabelled: Literal["skip", "negative"] = "skip"
    wait: float = 7 * 86400.0
    max_waiting: int = 10_000_000
    keep_negatives: float = 1.0
    sketch_bytes: int = 64 << 20
    shards: int = 4
    window_examples: int | None = 500_000
    window_seconds: float | None = None
    window_bytes: int = 2 << 30
    retrain_every: float = 60.0
    false_positive_rate: float | None = None
    crosses: tuple[tuple[str, str], ...] = ()
    reasons: int = 0
    """How many of the features that moved it most a scored record names."""
    uncertainty: bool = False
    model_bytes: int = 512 << 20
    top_classes: int | None = None
    """With more than two classes, how many of the likeliest a scored record gives. None for all."""
