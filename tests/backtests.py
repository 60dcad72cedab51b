"""Simulated clicks, and `oddsmith backtest` on them."""

import json

import numpy as np
from click.testing import CliRunner

from oddsmith.cli import group

ROWS = 3000


def clicks(count=ROWS):
    random = np.random.default_rng(0)
    sites, slots = random.integers(0, 4, (2, count))
    labels = random.random(count) < np.array([0.05, 0.2, 0.5, 0.8])[sites]
    return [
        {
            "id": f"e{i}",
            "time": 1_700_000_000 + 10 * i,
            "site": f"s{sites[i]}",
            "slot": f"p{slots[i]}",
            "label": int(labels[i]),
        }
        for i in range(count)
    ]


def invoke(*arguments):
    return CliRunner().invoke(group, ["backtest", *map(str, arguments)], catch_exceptions=False)


class Run:
    def __init__(self, folder, events, *flags):
        self.file, scores, self.report = (folder / name for name in ("in.jsonl", "out.jsonl", "out.html"))
        self.file.write_text("".join(json.dumps(event) + "\n" for event in events))
        result = invoke(
            self.file, "--json", "--scores", scores, "--report", self.report, "--sketch-size", "1MB", *flags
        )
        self.figures, self.warnings = json.loads(result.stdout), result.stderr
        self.records = [json.loads(line) for line in scores.read_text().splitlines()]
        self.page = self.report.read_text("utf-8")
