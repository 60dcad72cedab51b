"""How a feature's labels compare with what was expected of them."""

from oddsmith_core.jit import inline

FEWEST_LABELS = 15
_LEAST_EVIDENCE = 4.0
_LEAST_RATIO = 0.7


@inline
def total_of(seen: float, positives: float, negatives: float, silence_is_negative: bool) -> float:
    """How many of a feature's events count as labelled."""
    return max(seen, positives) if silence_is_negative else positives + negatives


@inline
def odds_ratio(positives: float, expected: float, total: float) -> float:
    """Observed odds over expected odds, with one of each class added to both."""
    unexpected = max(total - expected, 0.0)
    return (positives + 1) * (unexpected + 1) / ((total - positives + 1) * (expected + 1))


@inline
def squared_errors(positives: float, expected: float, total: float) -> float:
    """The square of how many standard errors lie between the positives and those expected."""
    variance = max(expected * (1 - expected / total), positives * (1 - positives / total), 1.0)
    return (positives - expected) ** 2 / variance


@inline
def departs(positives: float, expected: float, total: float) -> bool:
    """Whether a departure is both large and unlikely to be chance. `expected` is at most `total`."""
    return (
        total >= FEWEST_LABELS
        and squared_errors(positives, expected, total) > _LEAST_EVIDENCE
        and not _LEAST_RATIO < odds_ratio(positives, expected, total) < 1 / _LEAST_RATIO
    )
