"""Events shaped like Criteo's display ads, without end and with known true probabilities.

A third of the fields are counts, some often missing. The rest are hashed categories with from three to ten
million values, whose long tails keep bringing new ones. Every value has an effect, and so has one cross.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from scipy.special import softmax

from oddsmith_core.kernels.ragged import Ragged

FIELDS = 39
_SIZES = (
    *(1460, 583, 1e7, 2e6, 305, 24, 12517, 633, 3, 93145, 5683, 8e6, 3194),
    *(27, 14992, 5e6, 10, 5652, 2173, 4, 7e6, 18, 15, 286181, 105, 142572),
)
"""About as many values as Criteo's 26 categories have."""
_EFFECTS = 1_000_003
_SPELL = 7200
_HEX = np.array([b"%04x" % number for number in range(1 << 16)])


@dataclass(frozen=True)
class Clicks:
    table: pa.Table
    """The id, which counts up from 0, and the fields."""
    labels: np.ndarray
    chances: np.ndarray
    """The true probability of each row's label."""

    def __len__(self) -> int:
        return len(self.labels)

    def events(self) -> Ragged:
        """As JSON."""
        parts: list[object] = []
        for name, column in zip(self.table.column_names, self.table.columns, strict=True):
            quote = '"' * (column.type == pa.string())
            parts += [f'{"," if parts else "{"}"{name}":{quote}', column.cast(pa.string()).fill_null("null")]
            parts += [quote] if quote else []
        lines = pc.binary_join_element_wise(*parts, "}", "").combine_chunks()
        values = np.frombuffer(lines.buffers()[2], np.uint8)
        lengths = pc.binary_length(lines).to_numpy()
        return Ragged.from_lengths(lengths, values[: lengths.sum()].copy())


class Traffic:
    def __init__(self, fields: int = FIELDS, classes: int = 2, bursty: bool = False) -> None:
        """If `bursty`, each value of one category also has an effect that changes from spell to spell."""
        self.taken, self._bursty = 0, bursty
        self._random = random = np.random.default_rng(1)
        self._counts = [
            (random.uniform(0, 4), random.uniform(0.8, 2), random.choice([0, 0.2, 0.45]))
            for _ in range(fields // 3)
        ]
        self._sizes = np.resize(_SIZES, fields - len(self._counts))
        self._strengths = random.choice([0.05, 0.1, 0.25], fields) * (FIELDS / fields) ** 0.5
        self._effects = random.standard_normal((_EFFECTS, classes - 1), np.float32)

    def take(self, count: int) -> Clicks:
        random, strengths = self._random, iter(self._strengths)
        columns = {"id": pa.array(np.arange(self.taken, self.taken + count))}
        log_odds = np.full((count, self._effects.shape[1]), -1.4)
        for number, (centre, spread, missing) in enumerate(self._counts):
            logs = random.normal(centre, spread, count)
            log_odds += next(strengths) * np.outer((logs - centre) / spread, self._effects[number])
            columns[f"I{number}"] = pa.array(np.exp(logs).astype(int), mask=random.random(count) < missing)
        codes = []
        for number, size in enumerate(self._sizes):
            ranks = (size ** (random.random(count) ** 1.5)).astype(np.uint64)
            codes.append(_scramble(ranks + np.uint64(number << 32)))
            log_odds += next(strengths) * self._effects[codes[-1] % _EFFECTS]
            digits = _HEX[codes[-1].view(np.uint16)].view("S8")
            columns[f"C{number}"] = pa.array(digits).cast(pa.string())
        first, second = (codes[place] for place in np.argsort(np.abs(self._sizes - 25))[:2])
        log_odds += 0.3 * self._effects[(first ^ second) % _EFFECTS]
        if self._bursty:
            spells = (columns["id"].to_numpy() // _SPELL).astype(np.uint64) << np.uint64(32)
            log_odds += 0.5 * self._effects[_scramble(spells + first) % _EFFECTS]

        shares = softmax(np.pad(log_odds, ((0, 0), (1, 0))), axis=1)
        labels = (shares.cumsum(axis=1)[:, :-1] < random.random((count, 1))).sum(axis=1)
        self.taken += count
        return Clicks(pa.table(columns), labels.astype(np.int16), shares[np.arange(count), labels])


def write_csv(path: Path, rows: int, bursty: bool = False) -> np.ndarray:
    """With no id and no time, as Criteo's own file. Returns the true probability of each label."""
    clicks = Traffic(bursty=bursty).take(rows)
    table = clicks.table.drop_columns("id").append_column("label", pa.array(clicks.labels))
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    return clicks.chances


def _scramble(numbers: np.ndarray) -> np.ndarray:
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(32)).astype(np.uint32)
