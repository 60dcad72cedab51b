"""Which messages are alike: those of one sender, and those that share half of their words.

The share is estimated by one-permutation MinHash (Li, Owen and Zhang 2012), from the keys of the subject, the
text, the links and the attachments. Headers are left out, since one server gives all its mail the same ones.
"""

import numpy as np

from oddsmith_core.data.feature_keys import WORD, field_group, group_of
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.mixing import mix
from oddsmith_core.kernels.ragged import Ragged

_BINS = 64
_EMPTY = 0xFFFF
_FEWEST_BINS = 8
"""A handful of words is no evidence of a copy."""
_SENDER = field_group("mail.from", WORD)
_CONTENT = tuple(field_group(f"mail.{name}", WORD) for name in ("subject", "body", "links", "attachments"))


def fingerprints(features: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Each message's sender as the key of its address, or 0, and a row that sketches its content."""
    senders = np.zeros(len(features), np.uint64)
    sketches = np.full((len(features), _BINS), _EMPTY, np.uint16)
    _fingerprint(features.starts, features.values, senders, sketches)
    return senders, sketches


def no_sketches() -> np.ndarray:
    return np.empty((0, _BINS), np.uint16)


def are_mail(features: Ragged) -> np.ndarray:
    """Whether each event has a message, as far as the features that likeness reads tell."""
    return _are_mail(features.starts, features.values)


@inline
def alike(sender: np.uint64, sketch: np.ndarray, other_sender: np.uint64, other: np.ndarray) -> bool:
    filled = same = 0
    for i in range(_BINS):
        filled += min(sketch[i], other[i]) != _EMPTY
        same += (sketch[i] == other[i]) & (sketch[i] != _EMPTY)
    return bool((sender != 0 and sender == other_sender) or (2 * same >= filled and same >= _FEWEST_BINS))


@kernel
def _are_mail(starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    found = np.zeros(len(starts) - 1, np.bool_)
    for row in range(len(found)):
        for key in keys[starts[row] : starts[row + 1]]:
            if group_of(key) == _SENDER or group_of(key) in _CONTENT:
                found[row] = True
                break
    return found


@kernel
def _fingerprint(starts: np.ndarray, keys: np.ndarray, senders: np.ndarray, sketches: np.ndarray) -> None:
    for row in range(len(senders)):
        for key in keys[starts[row] : starts[row + 1]]:
            if group_of(key) == _SENDER:
                senders[row] = key  # The whole address is the field's last key.
            elif group_of(key) in _CONTENT:
                bits = mix(key)
                at = bits % np.uint64(_BINS)
                sketches[row, at] = min(sketches[row, at], np.uint16(bits >> np.uint64(48)))
