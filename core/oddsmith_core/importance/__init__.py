"""The importance network: which fields help to predict which, the label among them.

A `Sample` of rows becomes a `Table` of columns, and `learn` makes the `Network`. scikit-learn is imported
only when trees are grown, so `find_leaks` is cheap enough for every backtest.
"""

from oddsmith_core.importance.advice import Advice
from oddsmith_core.importance.leaks import find_leaks
from oddsmith_core.importance.learning import FEWEST_ROWS, Edge, Network, Node, learn
from oddsmith_core.importance.sample import Sample
from oddsmith_core.importance.table import Table

__all__ = ["FEWEST_ROWS", "Advice", "Edge", "Network", "Node", "Sample", "Table", "find_leaks", "learn"]
