"""Which rules the first stage uses: coarser sizes, the crosses that users name, and those that are found."""

from collections.abc import Mapping

import numpy as np

from oddsmith_core import search
from oddsmith_core.keys import SIZE, groups_of
from oddsmith_core.rules import DOUBLING, Rule, Rules, named_rules
from oddsmith_core.window import Rows

_SHIFTS = (DOUBLING, DOUBLING + 2)
_ENOUGH_FOR_FINE = 10_000
"""With this many examples outside the commonest class, fine sizes need no coarser ones to lean on."""
_MOST_SIZES = 64
_MOST_CROSSES = 12
_MOST_ADDED = 4
"""Crosses overlap, so a search adds few, and the next one sees what they left."""
_LEAST_GAIN = 5.0


class Rulebook:
    def __init__(self, named: tuple[tuple[str, str], ...]) -> None:
        self.rules = Rules(())
        self._named = named
        self._fixed: list[Rule] = []
        self._found: list[Rule] = []

    def survey(self, rows: Rows, rarer: int) -> None:
        """Take up the rules for these rows' groups. `rarer` examples lack the commonest class."""
        present, counts = np.unique(groups_of(rows.keys.values), return_counts=True)
        commonest = present[np.argsort(-counts, kind="stable")].tolist()
        sizes = sorted([group for group in commonest if group & 3 == SIZE][:_MOST_SIZES])
        self._fixed = [Rule(group, shift) for group in sizes for shift in _SHIFTS if rarer < _ENOUGH_FOR_FINE]
        self._fixed += named_rules(self._named, set(commonest))
        self._compile()

    def search(self, rows: Rows, log_odds: np.ndarray, strengths: Mapping[int, float], seed: int) -> None:
        """Add the crosses that best mend these held-out log-odds, and drop those that no longer help."""
        ranked = search.promising_rules(rows, log_odds, strengths, self.rules.rules, seed)
        if len(ranked) + len(self._found) <= _MOST_CROSSES:
            # With room for every pair there is nothing to choose, and the priors silence the useless ones.
            self._found += [rule for _, rule in ranked]
        else:
            # The more pairs were tried, the more the best of them gains by chance.
            least = max(_LEAST_GAIN, 1 + np.log(len(ranked)))
            added = [rule for gain, rule in ranked[:_MOST_ADDED] if gain > least]
            kept = [rule for rule in self._found if strengths.get(rule.group, 0) > 0]
            kept.sort(key=lambda rule: -strengths[rule.group])
            self._found = (kept[: _MOST_CROSSES - min(len(added), 2)] + added)[:_MOST_CROSSES]
        self._compile()

    def _compile(self) -> None:
        rules = tuple(dict.fromkeys(self._fixed + self._found))
        if set(rules) != set(self.rules.rules):
            self.rules = Rules(rules)
