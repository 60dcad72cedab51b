"""What a backtest found: as figures for programs, and in words for people."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from oddsmith.backtest.replaying import ranking_of
from oddsmith.backtest.run import Backtest
from oddsmith.backtest.slices import named
from oddsmith.setting_types import duration_text
from oddsmith.text import share_text, time_text
from oddsmith_core.data.metrics import Quality
from oddsmith_core.importance import Table, find_leaks
from oddsmith_core.importance.ablation import Ranking
from oddsmith_core.judging.comparison import Compared

_MOST_SLICES, _FEWEST_SLICES = 100, 20
"""Those that are off are listed up to the first number, and others fill the list up to the second."""
_COMPARED_SLICES = 5
_MARKED = 3.0
"""Standard errors from which a ratio is marked as off."""


class Line(NamedTuple):
    name: str
    figure: str
    meaning: str
    off: bool = False


@dataclass(frozen=True)
class Summary:
    headline: str
    verdict: str
    """On the baseline, if there is one."""
    comparison: list[Line]
    lines: list[Line]
    warnings: list[str]
    ranking: Ranking
    figures: dict[str, Any]
    """Ready for JSON."""


def summarize(backtest: Backtest, table: Table) -> Summary:
    """`table` is that of the backtest's sample."""
    source, judge, replay = backtest.source, backtest.judge, backtest.replay
    quality = judge.quality()
    audited = judge.audited.quality() if judge.audited.rows else None
    flagged = judge.flagged() if backtest.config.false_positive_rate is not None else None
    compared = judge.comparison.result(_COMPARED_SLICES)
    passed = sum(verdict.passed for verdict in replay.verdicts)
    refused = len(replay.verdicts) - passed
    ranking = ranking_of(replay)
    slices, tried = judge.slices.ranked(_MOST_SLICES)
    slices = slices[: max(_FEWEST_SLICES, sum(each.off for each in slices))]
    leaks = find_leaks(table)
    warnings = [leak.message for leak in leaks]
    warnings += [*_warnings(backtest, quality), *_baseline_warnings(backtest, quality, compared)]

    measured = asdict(quality) if quality else {each.name: None for each in fields(Quality)}
    figures = {
        "rows": len(source),
        "labelled": backtest.labelled,
        "classes": source.classes,
        "judged": measured.pop("rows") or 0,
        **measured,
        "baseline": compared and _baseline(backtest, compared),
        "audited": audited and asdict(audited),
        "flagged": flagged and dict(zip(("negatives", "positives"), flagged, strict=True)),
        "unscored": judge.unscored,
        "unfinished": len(source) - judge.period.finished,
        "late_labels": backtest.late_labels,
        "unreadable_labels": source.unreadable_labels,
        "rejected": dict(backtest.rejected),
        "models": passed,
        "refused_models": refused,
        **ranking.as_json(),
        "slices": named(slices, source, replay.reader),
        "slices_tried": tried,
        "leaks": [field for leak in leaks for field in leak.fields],
        "warnings": warnings,
    }
    headline = _headline(backtest, quality)
    if quality is None:
        return Summary(headline, "", [], [], warnings, ranking, figures)
    lines = [*_quality_lines(quality, source.classes)]
    if audited:
        lines.append(
            Line("Audited gain", _percent(audited.gain), f"on the {audited.rows:,} audited rows alone")
        )
        lines.append(_ratio_line("Audited ratio", audited))
    if flagged:
        negatives, positives = (_shown(share, ".2%") for share in flagged)
        lines.append(Line("Flagged", negatives, f"of negatives, and {positives} of positives"))
    lines.append(Line("Models", f"{passed:,}", f"went live, and the gate refused {refused:,}"))
    verdict, comparison = _comparison(figures["baseline"]) if compared else ("", [])
    return Summary(headline, verdict, comparison, lines, warnings, ranking, figures)


def _headline(backtest: Backtest, quality: Quality | None) -> str:
    rows, period = len(backtest.source), backtest.judge.period
    text = f"{rows:,} rows, {backtest.labelled:,} with a label. "
    if quality is None:
        return text + "None could be judged."
    if (period.first, period.stop) == (rows // 2, period.finished):
        span = "in the second half"
    elif backtest.source.timed:
        start, end = (time_text(backtest.judge.clock.time_at(at)) for at in (period.first, period.stop - 1))
        span = f"from {start} to {end} UTC"
    else:
        span = f"from row {period.first + 1:,} to row {period.stop:,}"
    text += f"Each was scored before it was learned from, and {quality.rows:,} {span} are judged."
    if period.stop == period.finished < rows:
        text += f" The last {rows - period.finished:,} are left out: the log ends before their wait does."
    return text


def _baseline(backtest: Backtest, compared: Compared) -> dict[str, Any]:
    judge, baseline_quality = backtest.judge, compared.baseline
    starts = zip(judge.block_starts.tolist(), compared.blocks.tolist(), strict=True)
    return {
        "name": backtest.baseline and backtest.baseline.name,
        "gain": baseline_quality.gain,
        **asdict(compared.whole),
        **{name: getattr(baseline_quality, name) for name in ("log_loss", "auc", "predicted_over_observed")},
        "over_time": [
            {
                "row": at + 1,
                "time": judge.clock.time_at(at) if backtest.source.timed else None,
                "difference": each,
            }
            for at, each in starts
            if np.isfinite(each)
        ],
        "slices": named(compared.slices, backtest.source, backtest.replay.reader),
    }


def _comparison(baseline: dict[str, Any]) -> tuple[str, list[Line]]:
    name, difference, error = (baseline[key] for key in ("name", "difference", "standard_error"))
    verdict = f"This run and {name} differ by no more than chance explains."
    if baseline["sure"]:
        verdict = f"This run is {'better' if difference > 0 else 'worse'} than {name}."
    ratio = _shown(baseline["predicted_over_observed"], ".3f")
    return verdict, [
        Line(
            "Difference",
            f"{difference:+.2f}",
            f"points of gain, standard error {_shown(error, '.2f')}",
            baseline["sure"] and difference < 0,
        ),
        Line(
            "This run",
            _percent(baseline["gain"] + difference),
            f"gain on the {baseline['rows']:,} rows that both scored",
        ),
        Line("Baseline", _percent(baseline["gain"]), f"gain, with predicted over observed {ratio}"),
    ]


def _quality_lines(quality: Quality, classes: tuple[str, ...]) -> Iterator[Line]:
    yield Line("Gain", _percent(quality.gain), "less log loss than the base rate has")
    yield Line("Log loss", f"{quality.log_loss:.4g}", f"the base rate has {quality.base_log_loss:.4g}")
    if len(classes) == 2:
        positive = "" if classes[1] == "1" else f"; {classes[1]!r} is the positive class"
        yield Line(
            "AUC",
            _shown(quality.auc, ".5f" if (quality.auc or 0) > 0.99 else ".4f"),
            f"0.5 is chance, 1 is perfect{positive}",
        )
    else:
        yield Line("Accuracy", f"{quality.accuracy:.2%}", f"of the likeliest of {len(classes):,} classes")
    yield _ratio_line("Predicted / observed", quality)
    yield Line(
        "Calibration error",
        f"{quality.calibration_error:.4f}",
        f"chance alone would give {quality.calibration_noise:.4f}",
    )


def _ratio_line(name: str, quality: Quality) -> Line:
    ratio, noise = quality.predicted_over_observed, quality.ratio_noise
    rates = f"{share_text(quality.predicted)} against {share_text(quality.observed)}"
    if ratio is None or not noise:
        return Line(name, _shown(ratio, ".3f"), rates)
    off = abs(ratio - 1) > _MARKED * noise
    how = f": too {'high' if ratio > 1 else 'low'} by {abs(ratio - 1) / noise:.0f} of them" if off else ""
    return Line(name, f"{ratio:.3f}", f"{rates}, standard error {noise:.3f}{how}", off)


def _percent(gain: float | None) -> str:
    return _shown(gain and gain / 100, ".2%")


def _shown(figure: float | None, style: str) -> str:
    return "none" if figure is None else format(figure, style)


def _warnings(backtest: Backtest, quality: Quality | None) -> Iterator[str]:
    replay, judge, settings = backtest.replay, backtest.judge, backtest.settings
    wait = duration_text(backtest.config.wait)
    if backtest.rejected:
        count = backtest.rejected.total()
        yield f"{count:,} of the rows could not be read. The first is {backtest.first_rejection}."
    if replay.trainer.live is None:
        refusal = replay.verdicts[-1].reason if replay.verdicts else "there were no examples"
        yield f"No model was trained. {(replay.trainer.missing or refusal).rstrip('.')}."
    elif judge.unscored and judge.clock.time_at(0) == judge.clock.time_at(len(backtest.source)):
        yield (
            f"The rows share one {settings.time_field!r}, and a label helps only later rows. "
            "Give each row its own time, or remove the field: rows with no time are a second apart."
        )
    elif judge.unscored:
        delays = f"--label-delay is {duration_text(settings.label_delay)}"
        if settings.unlabelled == "negative":
            delays = f"an example takes the whole --wait of {wait}"
        clock = "" if backtest.source.timed else ", and rows with no time are a second apart"
        yield (
            f"{judge.unscored:,} rows of the judged period came before the first model, and are not judged. "
            f"Give more rows, or let labels come sooner: {delays}{clock}."
        )
    elif judge.period.first >= judge.period.finished:
        yield (
            "The log ends before the wait of any row of the judged period does. Give a longer log or a "
            "shorter --wait. If its labels were collected later, say when with --labels-until."
        )
    elif quality is None:
        yield "No row of the judged period has a label. If silence means no, set --unlabelled negative."
    elif quality.gain is None:
        yield "The judged rows are all of one class, so they show neither gain nor AUC."
    if replay.verdicts and replay.verdicts[-1].figures.get("biased_labels"):
        yield (
            "The audits show that the other labels are no fair sample, as when users report mistakes. "
            "Figures over all labels then mislead: go by the audited ones."
        )
    if backtest.late_labels:
        yield (
            f"{backtest.late_labels:,} of the labels came after the wait of {wait}. "
            "They are judged, but were not learned from. Raise --wait to learn from them."
        )


def _baseline_warnings(
    backtest: Backtest, quality: Quality | None, compared: Compared | None
) -> Iterator[str]:
    if (baseline := backtest.baseline) is None or quality is None:
        return
    yield from baseline.warnings()
    if compared is None:
        yield f"Too few of the judged rows have a probability from {baseline.name} to compare with."
    elif left_out := quality.rows - compared.whole.rows:
        yield f"{left_out:,} judged rows have no probability from {baseline.name}, and are not compared."
    elif compared.whole.standard_error == compared.whole.difference == 0:
        yield f"{baseline.name} changed no score. Check its settings, and the names of its fields."
