"""The learner's constants. `python -m bench.quality.ablation` shows what each mechanism is worth."""

from dataclasses import dataclass

FOLDS = 5
LAGS_PER_PERIOD = 5
"""Each stretch of so many times as long as labels take allows one more period with an intercept."""


@dataclass(frozen=True)
class Tuning:
    # When to retrain (`schedule`)
    fewest_examples: int = 20
    small_window: int = 10_000
    """Up to this many examples, or fewer with many classes, a sweep is cheap enough to answer a surprise."""
    sweep_shares: tuple[float, float] = 0.05, 0.5
    """How much of a small window, and of a large one, is new when it is swept again."""
    large_drift: float = 0.5
    drifted_share: float = 0.1
    """The share of new examples that starts a sweep once the level has moved by `large_drift` in log-odds."""
    immature_share: float = 0.05
    immature_sweep_share: float = 0.03
    """The same, while over `immature_share` of a growing window may yet get a label."""
    update_shares: tuple[float, float] = 0.003, 0.02
    """How much of a small window, and of a large one, is new when it is updated."""
    fewest_for_update: int = 100
    revised_share: float = 0.01
    """Only a sweep takes back all that corrected labels taught."""
    surprise_nats: float = 4.0
    """The evidence, beyond what the number of features tested explains, that starts a retrain."""
    surprise_gap: float = 1 / 30
    """The shortest gap before such a retrain, as a share of `retrain_every`."""

    # The first stage
    tolerance: float = 2e-3
    """A sweep that gains less than this share of the intercept's Hessian is the last."""
    precision_factor: float = 2.0
    """On the Hessians in an update's prior. A diagonal Gaussian is too loose for correlated features."""
    least_recurrence: float = 0.3
    """A value seen once is a feature if this share of its field's occurrences are repeats."""
    period_intercepts: bool = True
    most_changes: int = 16
    change_precision: float = 1.0
    splines: bool = True
    cycles: bool = True
    most_crosses: int = 32
    memory: bool = True
    memory_half_life: float = 90 * 86400.0
    decay: bool = True
    delays: bool = True
    weight_cap: float = 10.0
    """No example weighs more than this many times what several others do."""

    # The later stages
    stacker: bool = True
    stacker_groups: int = 16
    stacker_rows: int = 100_000
    tree_rows: int = 200_000
    """In place of `stacker_rows` while trees serve, since they go on gaining from more."""
    most_trees: int = 100
    most_pairs: int = 2
    level: bool = True
    fairness: bool = True
    mature_share: float = 0.3
    """A served score is held out for later stages if its model knew this share of each class so far."""

    # The gate
    gate_rows: int = 2000
    gate_standard_errors: float = 3.0
    gate_tolerance: float = 0.02
    """By how much a candidate may be worse, as a share of the base rate's loss."""
