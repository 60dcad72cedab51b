"""`oddsmith backtest`: how well the service would have done on a file."""

import json
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from oddsmith.errors import UserError
from oddsmith.inputs import Inputs, progress_bar, with_inputs
from oddsmith.settings import Settings, with_settings
from oddsmith.text import printable

_OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path)
_STANDARD_OUTPUT = Path("-")


@click.command()
@with_inputs
@click.option(
    "--scores", type=_OUTPUT, metavar="OUT.jsonl", help="Write a scored record for each row, in row order."
)
@click.option("--report", type=_OUTPUT, metavar="OUT.html", help="Write a self-contained page with plots.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option(
    "--baseline-field",
    metavar="FIELD",
    help="Compare with the probability that your present system logged in this field. It is no feature.",
)
@click.option(
    "--against",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="OTHER.toml",
    help="Compare with a second run, in which this file's settings replace those of the first.",
)
@click.option(
    "--judge-from", metavar="TIME|N%", help="Where the judged rows begin, by time or share.  [default: 50%]"
)
@click.option("--judge-to", metavar="TIME|N%", help="The judged rows end before this.  [default: 100%]")
@click.option(
    "--labels-until",
    metavar="TIME",
    help="When the labels were collected. Rows whose wait ends later are not judged.  "
    "[default: the last time in the file]",
)
@with_settings(
    *("id_field", "time_field", "label_field", "label_time_field", "weight_field", "ignore", "classes"),
    *("default_label", "learning", "output", "files"),
)
def command(
    settings: Settings,
    inputs: Inputs,
    scores: Path | None,
    report: Path | None,
    as_json: bool,
    baseline_field: str | None,
    against: Path | None,
    judge_from: str | None,
    judge_to: str | None,
    labels_until: str | None,
) -> None:
    """Replay files with no broker, and report quality.

    FILE is CSV, TSV, JSON Lines, Parquet or Vowpal Wabbit's text, plain or compressed, or a folder of them;
    - is standard input. Rows are played in time order through the service's own scorer, joiner and trainer.
    Each is scored before it is learned from, and the second half is judged.
    """
    from oddsmith.backtest.baselines import Baseline, LoggedScores, OtherRun, other_settings
    from oddsmith.backtest.period import Period
    from oddsmith.backtest.replaying import replaying
    from oddsmith.backtest.run import Backtest
    from oddsmith.backtest.scores import writing_scores
    from oddsmith.backtest.summary import summarize
    from oddsmith.backtest.terminal import print_summary

    _check_outputs([*inputs.paths, *filter(None, [against])], scores, report, as_json)
    if baseline_field and against:
        raise UserError(f"A run has one baseline. With --against, --ignore {baseline_field} instead.")
    if baseline_field:
        settings = replace(settings, ignore=(*settings.ignore, baseline_field))
    other = other_settings(settings, against) if against else settings
    with ExitStack() as stack:
        source = stack.enter_context(inputs.read(settings, labelled=True, packed=True))
        period = Period.of(source, settings, judge_from, judge_to, labels_until)
        baseline: Baseline | None = LoggedScores(source, baseline_field) if baseline_field else None
        if against:
            delays = settings.label_delay, other.label_delay
            baseline = OtherRun(against.name, stack.enter_context(replaying(source, other)), delays)
        backtest = Backtest(
            source, settings, stack.enter_context(replaying(source, settings)), period, baseline
        )
        page, lines = (path and stack.enter_context(click.open_file(path, "wb")) for path in (report, scores))
        writer = stack.enter_context(writing_scores(lines, source.in_order)) if lines else None
        with progress_bar("Replaying", len(source)) as show:
            backtest.run(
                writer, lambda rows: show(rows, f"{rows:,} rows, {len(backtest.replay.verdicts):,} retrains")
            )
        table = backtest.sample.table(backtest.replay.reader.names, settings.label_field)
        summary = summarize(backtest, table)
        if page:
            from oddsmith.backtest.report import render

            page.write(render(backtest, summary, table).encode(errors="replace"))
    if as_json:
        click.echo(json.dumps(summary.figures, indent=2))
    else:
        print_summary(summary, source.name, to_error=_STANDARD_OUTPUT in (scores, report))
    for warning in summary.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    if report and report != _STANDARD_OUTPUT:
        click.echo(f"The report is in {report}", err=True)


def _check_outputs(inputs: list[Path], scores: Path | None, report: Path | None, as_json: bool) -> None:
    def identity(path: Path) -> object:
        return path.stat()[1:3] if path.exists() else os.path.realpath(path)

    holders = {identity(path): "the input" for path in inputs if path != _STANDARD_OUTPUT}
    if as_json:
        holders[identity(_STANDARD_OUTPUT)] = "--json"
    for flag, path in (("--scores", scores), ("--report", report)):
        if path and holders.setdefault(identity(path), flag) != flag:
            raise UserError(f"{flag} {path} would write over {holders[identity(path)]}. Name another file.")
