"""A feature is one uint64, its *key*: 24 bits of field, 2 of kind and 38 of value.

The field and the kind together are the key's *group*. Priors, pooled counts and crosses go by group, and
read it straight from the key. A value is hashed under the whole 64-bit hash of its field's name, so two
fields that share their 24 bits still share no feature.
"""

import mmh3
import numpy as np

from oddsmith_core.jit import inline, kernel

VALUE, SIZE, WORD, CROSS = range(4)
"""Kinds: a value as itself, a number by its size, a word of a text, and a pair of other features."""

VALUE_BITS = 38
VALUE_MASK = np.uint64((1 << VALUE_BITS) - 1)
SIZE_ZERO = 1 << 12
"""A size's value is not hashed: it is `SIZE_ZERO` for 0, and moves by one for each step of size."""


def field_hash(name: str) -> int:
    """The 64-bit hash of a dotted field name."""
    return mmh3.hash64(name.encode(), signed=False)[0]


def field_group(name: str, kind: int) -> int:
    return (field_hash(name) >> 40) << 2 | kind


def groups_of(keys: np.ndarray) -> np.ndarray:
    """Each key's group, as int64."""
    return (keys >> np.uint64(VALUE_BITS)).view(np.int64)


def kinds_of(keys: np.ndarray) -> np.ndarray:
    return groups_of(keys) & 3


@kernel
def are_lone(keys: np.ndarray) -> bool:
    """Whether no two neighbours are of one group."""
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
def mix(bits: np.uint64) -> np.uint64:
    """MurmurHash3's finaliser: every bit of the result depends on every bit of the input."""
    bits = (bits ^ bits >> np.uint64(33)) * np.uint64(0xFF51AFD7ED558CCD)
    bits = (bits ^ bits >> np.uint64(33)) * np.uint64(0xC4CEB9FE1A85EC53)
    return bits ^ bits >> np.uint64(33)
