"""A feature is one uint64, its *key*: 24 bits of field, 2 of kind and 38 of value.

The field and the kind together are the key's *group*. Priors, pooled counts and crosses go by group, and
read it straight from the key. A value is hashed under the whole 64-bit hash of its field's name, so two
fields that share their 24 bits still share no feature.
"""

import mmh3
import numpy as np

from oddsmith_core.kernels.jit import inline, kernel

VALUE, SIZE, WORD, CROSS = range(4)
"""Kinds: a value as itself, a number by its size, a word of a text, and a pair of other features."""

VALUE_BITS = 38
VALUE_MASK = np.uint64((1 << VALUE_BITS) - 1)
SIZE_ZERO = 1 << 12
"""A size's value is not hashed. Its low `STEP_BITS` are `SIZE_ZERO` for 0, and move by one for each step of
size. The `DIGIT_BITS` above them are the number's next binary digits, which place it within its step."""
STEP_BITS, DIGIT_BITS = 13, 24
_DIGITS = np.uint64((1 << DIGIT_BITS) - 1 << STEP_BITS)

EVERY_EVENT = np.uint64(CROSS << VALUE_BITS)
"""The key of a feature that every event has. Its weight is the intercept."""


def field_hash(name: str) -> int:
    """The 64-bit hash of a dotted field name."""
    return mmh3.hash64(name.encode(), signed=False)[0]


def field_group(name: str, kind: int) -> int:
    return (field_hash(name) >> 40) << 2 | kind


def made_group(*numbers: int) -> int:
    """A group for features that are made of others, named by these numbers. It is never `EVERY_EVENT`'s."""
    field = mmh3.hash(np.array(numbers, "<i8").tobytes(), signed=False) >> 8
    return max(field, 1) << 2 | CROSS


def groups_of(keys: np.ndarray) -> np.ndarray:
    """Each key's group, as int64."""
    return (keys >> np.uint64(VALUE_BITS)).view(np.int64)


def kinds_of(keys: np.ndarray) -> np.ndarray:
    return groups_of(keys) & 3


@kernel
def are_lone(keys: np.ndarray) -> bool:
    """Whether no two neighbouring keys are of one group, so that each event has at most one key of each."""
    repeats, later = False, keys[1:]
    for k in range(len(later)):
        repeats |= keys[k] ^ later[k] <= VALUE_MASK
    return not repeats


@inline
def make_key(field: np.uint64, kind: int | np.int64, value: np.uint64) -> np.uint64:
    group = (field >> np.uint64(40)) << np.uint64(2) | np.uint64(kind)
    return group << np.uint64(VALUE_BITS) | value & VALUE_MASK


@inline
def group_of(key: np.uint64) -> np.int64:
    return np.int64(key >> np.uint64(VALUE_BITS))


@inline
def key_without_digits(key: np.uint64) -> np.uint64:
    return key & ~(_DIGITS * np.uint64(group_of(key) & 3 == SIZE))


@kernel
def without_digits(keys: np.ndarray) -> np.ndarray:
    """The keys with each size cut down to its step, so that numbers near each other share a key."""
    steps = np.empty(len(keys), np.uint64)
    for k in range(len(keys)):
        steps[k] = key_without_digits(keys[k])
    return steps


@inline
def magnitude_of(key: np.uint64) -> float:
    """For a size: its steps from zero, with their fraction. It rises with the number."""
    steps = np.int64(key & np.uint64((1 << STEP_BITS) - 1)) - SIZE_ZERO
    return float(steps + np.sign(steps) * np.int64(key & _DIGITS) / (1 << STEP_BITS + DIGIT_BITS))


@kernel
def magnitudes_of(keys: np.ndarray) -> np.ndarray:
    return np.array([magnitude_of(key) for key in keys], np.float64)
