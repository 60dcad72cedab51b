"""The demo's live figures: redrawn in place on a terminal, and otherwise a line now and then."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from oddsmith.demo.plan import CHANGES, Plan
from oddsmith.demo.scoreboard import Scoreboard

_LINE_SECONDS = 3.0
_RATE_SECONDS = 3.0


class Display:
    def __init__(self, plan: Plan, live: Live) -> None:
        self._plan, self._live = plan, live
        self._spinner = Spinner("dots")
        self._topic, self._printed = "", -math.inf
        self._history: deque[tuple[float, int]] = deque()

    def note(self, text: str) -> None:
        """A line that stays."""
        self._live.console.print(Text(text), soft_wrap=True)

    def say(self, doing: str, detail: str = "") -> None:
        self._spinner.update(text=Text(f"{doing}{detail}"))
        self._show(self._spinner, doing, f"{doing}{detail}")

    def figures(self, board: Scoreboard, status: dict[str, Any] | None) -> None:
        plan, now = self._plan, time.monotonic()
        self._history.append((now, board.scored))
        while len(self._history) > 2 and self._history[1][0] < now - _RATE_SECONDS:
            self._history.popleft()
        then, before = self._history[0]
        speed = (board.scored - before) / (now - then) if now > then else 0

        of = f" of {plan.events:,}" if plan.events else ""
        missing = status and status["trainer"] and status["trainer"]["missing"]
        rows = {
            "Scored": f"{board.scored:,}{of} events, {speed:,.0f} a second",
            "Model": str(board.model or f"none yet. {missing or ''}".strip()),
        }
        if recent := board.recent():
            quality, truth = recent
            rows["Predicted"] = f"{quality.predicted:.2%} against {quality.observed:.2%} observed" + (
                "" if math.isnan(truth) else f" and {truth:.2%} true"
            )
        line = "  |  ".join(f"{name} {text}" for name, text in rows.items())
        if recent and recent[0].gain is not None:
            rows["Log loss"] = (
                f"{recent[0].log_loss:.4f} against {recent[0].base_log_loss:.4f} by the base rate"
            )
        if status:
            rows["Learning"] = f"{status['examples']:,} examples, {status['waiting']:,} events await a label"

        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="bold", width=9)
        for name, text in rows.items():
            grid.add_row(name, Text(text))
        parts: list[RenderableType] = [ProgressBar(plan.events, board.scored), "", grid]
        if board.campaigns and recent:
            parts += ["", self._campaigns(board)]
        title = Text(f"oddsmith demo: {plan.title}")
        self._show(Panel(Group(*parts), title=title, subtitle="Ctrl-C ends it", width=80), "figures", line)

    def _campaigns(self, board: Scoreboard) -> Table:
        when = f"change in {-board.second} s" if board.second < 0 else f"changed {board.second} s ago"
        table = Table(f"Campaigns {when}", "Predicted", "True", box=None, pad_edge=False)
        for number, campaign in board.campaigns.items():
            rates = campaign.rates(board.second - 1, board.second + 1)
            table.add_row(CHANGES[number], *(f"{rate:6.1%}" for rate in rates or ()))
        return table

    def _show(self, picture: RenderableType, topic: str, line: str) -> None:
        if self._live.console.is_interactive:
            self._live.update(picture)
        elif topic != self._topic or time.monotonic() > self._printed + _LINE_SECONDS:
            self._topic, self._printed = topic, time.monotonic()
            self.note(line)


@contextmanager
def displayed(plan: Plan) -> Iterator[Display]:
    live = Live(console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False)
    if live.console.is_interactive:
        live.start()
    try:
        yield Display(plan, live)
    finally:
        live.stop()
