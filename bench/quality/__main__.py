"""oddsmith beside its peers, with labels known at the same moments: `python -m bench.quality FOLDER`."""

import hashlib
import inspect
import json
import statistics
from dataclasses import asdict
from pathlib import Path

import click
from platformdirs import user_cache_path
from threadpoolctl import threadpool_limits

from bench.quality import ours, peers, pipeline
from bench.quality.stream import Stream, files_at
from oddsmith_core.data.metrics import Quality

US = "oddsmith"
_COLUMNS = (
    *("Stream", "Contender", "Gain", "Log loss", "1 - AUC"),
    *("Predicted / observed", "Calibration error", "By chance"),
)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--stream", "names", multiple=True, help="Only this one, by its file's name up to the dot.")
@click.option("--only", type=click.Choice(["us", "peers"]), help="With us, peers show if they are kept.")
@click.option(
    "--kept",
    type=click.Path(dir_okay=False, path_type=Path),
    default=user_cache_path("oddsmith") / "quality-peers.jsonl",
    help="Where the peers' results are kept. Delete it to run them again.  [default: in the user's cache]",
)
def main(paths: tuple[Path, ...], names: tuple[str, ...], only: str | None, kept: Path) -> None:
    """Print a Markdown table for the streams at PATHS, which are files or folders of them.

    Each row is scored before it is learned from, and the second half is judged. Mail meets bogofilter, a
    `text` field meets TF-IDF logistic regression, and other tables meet Vowpal Wabbit, LightGBM, and a
    pipeline of trees over linear models and counts. Our lead on a table is over the best of them all.
    """
    files = files_at(paths)
    if unknown := set(names) - set(files):
        raise click.UsageError(f"No stream is named {min(unknown)}. There are {', '.join(files)}.")
    click.echo(f"| {' | '.join(_COLUMNS)} |\n|---|---|{'--:|' * (len(_COLUMNS) - 2)}")
    ratios = {}
    for name in names or files:
        stream = Stream.read(files[name])
        results = {} if only == "peers" else {US: stream.judge(ours.backtest(stream))}
        results |= _peer_results(stream, kept, run=only != "us")
        for contender, quality in results.items():
            click.echo(_row(name, contender, quality))
        gains = {contender: quality.gain or 0 for contender, quality in results.items()}
        if stream.kind == "table" and US in gains and len(gains) == 1 + len(peers.peers_for(stream)) > 1:
            own, best = gains.pop(US), max(gains.values())
            if best > 0:
                ratios[name] = own / best
    if ratios:
        mean = f"{statistics.geometric_mean(ratios.values()):.3f}" if min(ratios.values()) > 0 else "none"
        each = ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())
        click.echo(f"\nOur gain over the best peer's: {each}. Geometric mean: {mean}.")


def _peer_results(stream: Stream, kept: Path, run: bool) -> dict[str, Quality]:
    """A kept result holds for as long as the stream and the code that runs the peers stay the same."""
    code = "".join(map(inspect.getsource, (peers, pipeline, Stream)))
    digest = hashlib.sha256(stream.path.read_bytes() + code.encode()).hexdigest()
    lines = map(json.loads, kept.read_text().splitlines() if kept.exists() else [])
    results = {line["peer"]: Quality(**line["quality"]) for line in lines if line["digest"] == digest}
    for name, peer in peers.peers_for(stream).items():
        if run and name not in results:
            click.echo(f"Running {name} on {stream.path.name}", err=True)
            with threadpool_limits(1):
                results[name] = stream.judge(peer(stream))
            kept.parent.mkdir(parents=True, exist_ok=True)
            with kept.open("a") as file:
                print(
                    json.dumps({"digest": digest, "peer": name, "quality": asdict(results[name])}), file=file
                )
    return results


def _row(stream: str, contender: str, quality: Quality) -> str:
    ratio = quality.predicted_over_observed
    cells = (
        "" if quality.gain is None else f"{quality.gain:.2f}",
        f"{quality.log_loss:.4f}",
        "" if quality.auc is None else f"{1 - quality.auc:.3%}",
        "" if ratio is None else f"{ratio:.3f} ± {quality.ratio_noise:.3f}",
        f"{quality.calibration_error:.4f}",
        f"{quality.calibration_noise:.4f}",
    )
    return f"| {' | '.join((stream, contender, *cells))} |"


if __name__ == "__main__":
    main()
