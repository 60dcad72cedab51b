"""oddsmith as a contender: the command itself, with default settings."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import orjson

from bench.quality.stream import Stream


def backtest(stream: Stream) -> np.ndarray:
    """A row that no model scored gets even odds, so that a late start is not left out of the measure."""
    with tempfile.TemporaryDirectory() as folder:
        scores = Path(folder, "scores.jsonl")
        flags = ["--scores", str(scores), "--json", *(["--unlabelled", "negative"] if stream.silent else [])]
        command = [sys.executable, "-m", "oddsmith", "backtest", str(stream.path), *flags]
        classes = orjson.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["classes"]
        lines = scores.read_bytes().splitlines()
    records = [orjson.loads(lines[number - 1]) for number in stream.numbers[stream.half :].tolist()]
    if stream.classes == 2:
        table = [record["probability"] for record in records]
    else:
        table = [[(record.get("probabilities") or {}).get(name) for name in classes] for record in records]
    return np.nan_to_num(np.array(table, float), nan=1 / stream.classes)
