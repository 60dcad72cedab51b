"""A backtest's summary in a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from oddsmith.backtest.summary import Line, Summary
from oddsmith.text import printable, share_text, slice_text

_SHOWN = 5


def print_summary(summary: Summary, name: str, to_error: bool) -> None:
    console = Console(stderr=to_error, markup=False, highlight=False, emoji=False)
    figures = summary.figures
    console.print(f"{printable(name)}: {summary.headline}")
    if summary.comparison:
        console.print(f"\n{printable(summary.verdict)}", style="bold")
        console.print(_lines(summary.comparison))
        if worse := [
            each for each in figures["baseline"]["slices"] if each["sure"] and each["difference"] < 0
        ]:
            console.print(f"It is worse where {', and where '.join(map(slice_text, worse[:_SHOWN]))}.")
    if summary.lines:
        console.print("", _lines(summary.lines))
    if off := [each for each in figures["slices"] if each["off"]][:_SHOWN]:
        console.print(f"\nFurthest off, of {figures['slices_tried']:,} slices:")
        numbers = (Column(title, justify="right") for title in ("rows", "predicted", "observed"))
        table = Table(Column("slice", overflow="fold"), *numbers, box=None, pad_edge=False)
        for each in off:
            rates = share_text(each["predicted"]), share_text(each["observed"])
            table.add_row(slice_text(each), f"{each['rows']:,}", *rates)
        console.print(table)
    if strongest := [each["field"] for each in figures["fields"][:_SHOWN]]:
        console.print(f"\nStrongest fields: {printable(', '.join(strongest))}")


def _lines(lines: Sequence[Line]) -> Table:
    table = Table.grid(
        Column(no_wrap=True),
        Column(justify="right", style="bold", no_wrap=True),
        Column(style="dim"),
        padding=(0, 2),
    )
    for line in lines:
        table.add_row(line.name, line.figure, line.meaning, style="yellow" if line.off else None)
    return table
