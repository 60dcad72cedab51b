"""From out-of-fold scores to probabilities, percentiles and thresholds.

The cross-fitting that gives those scores is in `training.cross_fitting`.
"""
