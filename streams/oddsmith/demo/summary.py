"""What the demo says at its end."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from oddsmith.demo.plan import CHANGES, Plan
from oddsmith.demo.scoreboard import Scoreboard
from oddsmith_core.data.metrics import Quality

_SPAN_SECONDS = 3


def summarise(
    plan: Plan, board: Scoreboard, sent: int, status: dict[str, Any] | None, finished: bool
) -> None:
    console = Console(highlight=False)
    counts = f"Sent {sent:,} events of {plan.title}, and read {board.scored:,} scored records"
    lines = [f"{counts}, with {board.surplus:,} duplicates or strays."]
    if not finished:
        lines.insert(0, "Stopped early, with some events still on their way.")
    if status:
        passed = status["retrains"].get("passed", 0)
        lines.append(
            f"The service joined {status['labels'].get('joined', 0):,} labels, published {passed:,} models, "
            f"and wrote {sum(status['dead_letters'].values()):,} dead letters."
        )
    if not board.served.rows:
        missing = status and status["trainer"] and status["trainer"]["missing"]
        early = "No labelled event of the second half was scored by a model, so there is nothing to judge."
        lines.append(f"{early} {missing or 'Let the demo run for longer, or with more --events.'}")
    console.print(Text("\n".join(lines)), soft_wrap=True)
    if board.served.rows:
        console.print(f"\nOver {board.served.rows:,} events from number {board.judged_from:,} on:")
        console.print(_quality(board))
        if board.campaigns:
            console.print("\nClick rate, predicted / true, in the campaigns that changed there:")
            console.print(_campaigns(board))
    console.print("\nNext, try `oddsmith backtest FILE` on your own log, or `oddsmith run`.")


def _quality(board: Scoreboard) -> Table:
    def figures(quality: Quality) -> list[str]:
        ratio = quality.predicted_over_observed
        return [
            f"{quality.log_loss:.4f}",
            "" if quality.gain is None else f"{quality.gain:.1f}%",
            "" if quality.auc is None else f"{quality.auc:.3f}",
            "" if ratio is None else f"{ratio:.3f} ± {quality.ratio_noise:.3f}",
        ]

    table, served = _table("Log loss", "Gain", "AUC", "Predicted / observed"), board.served.quality()
    table.add_row("The base rate", f"{served.base_log_loss:.4f}")
    table.add_row("oddsmith", *figures(served), style="bold")
    if board.truth.rows:
        table.add_row("The true probabilities", *figures(board.truth.quality()))
    return table


def _campaigns(board: Scoreboard) -> Table:
    table, end = _table("Just before", "First second", "At the end"), board.second + 1
    for number, campaign in board.campaigns.items():
        spans = ((-_SPAN_SECONDS, 0), (0, 1), (max(0, end - _SPAN_SECONDS), end))
        rates = (campaign.rates(*span) for span in spans)
        table.add_row(CHANGES[number], *("{:.1%} / {:.1%}".format(*each) if each else "" for each in rates))
    return table


def _table(*headings: str) -> Table:
    table = Table("", box=None)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table
