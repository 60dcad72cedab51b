"""Arithmetic on labels, and on scores of the shape (examples, outputs). Two classes have one output."""

import numpy as np


def outputs_for(classes: int) -> int:
    return 1 if classes == 2 else classes


def has_two_classes(labels: np.ndarray, enough: int) -> bool:
    """Whether there are `enough` labels, and a few of them outside the commonest class."""
    return len(labels) >= enough and len(labels) - int(np.bincount(labels).max()) >= 5


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(log_odds, -80)))


def against_the_rest(scores: np.ndarray) -> np.ndarray:
    """Each class's log-odds against all the others, from a maximum-entropy model's scores."""
    if scores.shape[1] == 1:
        return scores
    scores = np.maximum(scores - scores.max(axis=1, keepdims=True), -30, dtype=np.float64)
    shares = np.exp(scores)
    return scores - np.log(np.maximum(shares.sum(axis=1, keepdims=True) - shares, 1e-14))


def targets(labels: np.ndarray, outputs: int) -> np.ndarray:
    """Whether each example has each output's class."""
    return labels[:, None] == (1 if outputs == 1 else np.arange(outputs))


def log_losses(log_odds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each example's loss, from log-odds against the rest."""
    if log_odds.shape[1] == 1:
        own = np.where(labels == 1, log_odds[:, 0], -log_odds[:, 0])
    else:
        own = log_odds[np.arange(len(labels)), labels]
    return np.maximum(-own, 0) + np.log1p(np.exp(-np.abs(own)))


def logit(probabilities: np.ndarray) -> np.ndarray:
    """The inverse of `sigmoid`, as far as float32 tells a probability from 0 and 1."""
    return np.log(np.maximum(probabilities, 1e-30) / np.maximum(1 - probabilities, 6e-8))
