"""Drops the links that other fields explain.

Trees also lean on proxies: a grandparent for a parent, or one cause of a field to read the other cause
from it. Such a pair is unrelated among rows that agree on the right few fields (perhaps none), which
counting shows. This is the test of Spirtes and Glymour's PC algorithm, run only on the pairs trees proposed.
"""

import math
from collections.abc import Mapping
from itertools import combinations

from oddsmith_core.importance.chi_squared import RELATED, Associations
from oddsmith_core.importance.table import Column

_MOST_GIVEN = 3
_MOST_CHOICES = 6
_RELATED_TO_LABEL = 1.0
"""Lower than `RELATED`: to lose a cause of the label is worse than to keep a proxy."""


def unexplained(
    hints: Mapping[tuple[Column, Column], float], associations: Associations, label: Column | None
) -> dict[Column, list[Column]]:
    """Each column's remaining partners. `hints` gives, in standard errors, how surely one helps another."""
    pairs: dict[tuple[Column, Column], float] = {}
    partners: dict[Column, list[Column]] = {}
    for a, b in sorted(hints, key=lambda pair: -hints[pair]):
        if (b, a) not in pairs:
            pairs[a, b] = hints[a, b]
            partners.setdefault(a, []).append(b)
            partners.setdefault(b, []).append(a)

    def unrelated(a: Column, b: Column, given: tuple[Column, ...] = ()) -> bool:
        found = associations.between(a, b, given)
        if label in (a, b):
            return found.spread < math.inf and found.z_score < (_RELATED_TO_LABEL if given else RELATED)
        # A test that finds nothing counts only if it could have resolved an effect as small as the trees saw.
        return found.z_score < RELATED and RELATED * found.spread < pairs.get((a, b), math.inf) ** 2

    def explained(a: Column, b: Column, given: tuple[Column, ...]) -> bool:
        """Two fields that all but repeat each other must not explain away both their links to a third."""
        return unrelated(a, b, given) and not any(
            associations.between(end, c, (*rest, other)).z_score
            < RELATED
            < associations.between(end, c, rest).z_score
            for end, other in ((a, b), (b, a))
            for c in given
            if c not in partners[end]
            for rest in [tuple(each for each in given if each is not c)]
        )

    def only_together(a: Column, b: Column) -> bool:
        """Whether one helps only beside a third field, and that is no mere side effect of other links."""
        bridged = any(c in partners[b] and not unrelated(a, c) and not unrelated(b, c) for c in partners[a])
        return unrelated(a, b) and (label in (a, b) or not bridged)

    doubtful = [(a, b) for a, b in reversed(pairs) if not only_together(a, b)]
    for count in range(_MOST_GIVEN + 1):
        for a, b in doubtful:
            sides = ([c for c in partners[end] if c not in (a, b)][:_MOST_CHOICES] for end in (a, b))
            choices = (given for side in sides for given in combinations(side, count))
            if b in partners[a] and any(explained(a, b, given) for given in choices):
                partners[a].remove(b)
                partners[b].remove(a)
    return partners
