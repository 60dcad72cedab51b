"""`oddsmith send`: a file's rows as events, and its labels as records of their own."""

import click

from oddsmith.errors import UserError
from oddsmith.inputs import Inputs, progress_bar, with_inputs
from oddsmith.settings import Settings, with_settings


@click.command()
@with_inputs
@click.option("--rate", type=float, metavar="N", help="Events a second.  [default: as fast as possible]")
@with_settings(
    *("kafka", "events_topic", "labels_topic", "partitions", "files"),
    *("format", "id_field", "time_field", "label_field", "label_time_field", "default_label"),
)
def command(settings: Settings, inputs: Inputs, rate: float | None) -> None:
    """Publish files as events, and their labels as separate records.

    FILE is read as by `backtest`. Rows go out in time order, and labels in the order in which they became
    known. Nothing is sent until every file has been read without a fault. With --labels and no FILE, only
    labels are sent.
    """
    from oddsmith.kafka.connection import client_options
    from oddsmith.kafka.tasks import run_until_stopped
    from oddsmith.publishing import Sent, publish

    if rate is not None and not rate > 0:
        raise UserError(f"--rate cannot be {rate:g}. Give the events a second, above 0.")
    client_options(settings)  # Refuses a missing --brokers before a long read.
    sent = Sent()
    with inputs.read(settings, verbatim=True) as source:

        def report(so_far: Sent) -> None:
            nonlocal sent
            sent = so_far
            show(sent.events, f"{sent.events:,} events, {sent.labels:,} labels")

        try:
            with progress_bar("Sending", len(source)) as show:
                run_until_stopped(
                    publish(
                        settings,
                        source,
                        source.classes,
                        label_records=source.label_records(),
                        rate=rate,
                        largest=source.largest,
                        progress=report,
                    )
                )
        finally:
            # Also after a failure or Ctrl-C, since what has gone out stays out.
            if sent.events or sent.labels:
                click.echo(
                    f"Sent {sent.events:,} events to {settings.events_topic} "
                    f"and {sent.labels:,} labels to {settings.labels_topic}."
                )
    if not sent.labels:
        click.echo(f"No row has a {settings.label_field!r}. Is --label-field right?", err=True)
