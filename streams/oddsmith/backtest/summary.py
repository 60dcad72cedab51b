"""What a backtest found: as figures for programs, and in words for people."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from oddsmith.backtest.run import Backtest
from oddsmith.kinds import duration_text
from oddsmith.text import share_text
from oddsmith_core.keys import SIZE, VALUE, WORD
from oddsmith_core.measures import Quality
from oddsmith_core.network import Table, find_leaks

_STRONGEST = 12
_KINDS = {VALUE: "", SIZE: " (size)", WORD: " (words)"}


class Line(NamedTuple):
    name: str
    figure: str
    meaning: str


@dataclass(frozen=True)
class Summary:
    headline: str
    lines: list[Line]
    warnings: list[str]
    figures: dict[str, Any]
    """Ready for JSON."""


def summarize(backtest: Backtest, table: Table) -> Summary:
    """`table` is that of the backtest's sample."""
    source, judge, verdicts = backtest.source, backtest.judge, backtest.replay.verdicts
    quality = judge.measures.quality() if judge.measures.rows else None
    audited = judge.audited.quality() if judge.audited.rows else None
    flagged = judge.flagged() if backtest.config.false_positive_rate is not None else None
    passed = sum(verdict.passed for verdict in verdicts)
    leaks = find_leaks(table)
    warnings = [*(leak.message for leak in leaks), *_warnings(backtest, quality)]

    measured = asdict(quality) if quality else {each.name: None for each in fields(Quality)}
    figures = {
        "rows": len(source),
        "labelled": backtest.labelled,
        "classes": source.classes,
        "judged": measured.pop("rows") or 0,
        **measured,
        "audited": audited and asdict(audited),
        "flagged": flagged and dict(zip(("negatives", "positives"), flagged, strict=True)),
        "unscored": judge.unscored,
        "late_labels": backtest.late_labels,
        "unreadable_labels": source.unreadable_labels,
        "rejected": dict(backtest.rejected),
        "models": passed,
        "refused_models": len(verdicts) - passed,
        **_strongest(backtest),
        "leaks": [field for leak in leaks for field in leak.fields],
        "warnings": warnings,
    }
    headline = f"{len(source):,} rows, {backtest.labelled:,} with a label. "
    if quality is None:
        return Summary(headline + "None could be judged.", [], warnings, figures)
    headline += (
        f"Each was scored before it was learned from, and {quality.rows:,} in the second half are judged."
    )
    lines = [*_quality_lines(quality, source.classes)]
    if audited:
        gain = _shown(audited.gain and audited.gain / 100, ".2%")
        lines.append(Line("Audited gain", gain, f"on the {audited.rows:,} audited rows alone"))
        meaning = f"predicted over observed on those, {_noise(audited)}"
        lines.append(Line("Audited ratio", _shown(audited.predicted_over_observed, ".3f"), meaning))
    if flagged:
        negatives, positives = (_shown(share, ".2%") for share in flagged)
        lines.append(Line("Flagged", negatives, f"of negatives, and {positives} of positives"))
    lines.append(Line("Models", f"{passed:,}", f"went live, and the gate refused {len(verdicts) - passed:,}"))
    return Summary(headline, lines, warnings, figures)


def _quality_lines(quality: Quality, classes: tuple[str, ...]) -> Iterator[Line]:
    yield Line(
        "Gain", _shown(quality.gain and quality.gain / 100, ".2%"), "less log loss than the base rate has"
    )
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
    yield Line(
        "Predicted / observed",
        _shown(quality.predicted_over_observed, ".3f"),
        f"{share_text(quality.predicted)} against {share_text(quality.observed)}, {_noise(quality)}",
    )
    yield Line(
        "Calibration error",
        f"{quality.calibration_error:.4f}",
        f"chance alone would give {quality.calibration_noise:.4f}",
    )


def _noise(quality: Quality) -> str:
    return "with no positives" if quality.ratio_noise is None else f"standard error {quality.ratio_noise:.3f}"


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
    elif judge.unscored and len(times := judge.timeline().times) > 1 and times[0] == times[-1]:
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
            f"{judge.unscored:,} rows of the second half came before the first model, and are not judged. "
            f"Give more rows, or let labels come sooner: {delays}{clock}."
        )
    elif quality is None:
        yield "No row of the second half has a label. If silence means no, set --unlabelled negative."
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


def _strongest(backtest: Backtest) -> dict[str, list[dict[str, Any]]]:
    """The fields and the crosses of the last model that went live."""
    found: dict[str, Any] = next(
        (each.figures for each in reversed(backtest.replay.verdicts) if each.passed), {}
    )

    def name(group: int) -> str:
        return backtest.replay.reader.names.get(group, "another field") + _KINDS.get(group & 3, "")

    def best(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return sorted((each for each in entries if each["strength"] > 0), key=lambda each: -each["strength"])[
            :_STRONGEST
        ]

    return {
        "fields": [
            {"field": name(each["group"]), "strength": each["strength"]}
            for each in best(found.get("groups", []))
        ],
        "crosses": [
            {"fields": [*map(name, each["groups"])], "strength": each["strength"]}
            for each in best(found.get("crosses", []))
        ],
    }
