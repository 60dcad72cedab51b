"""`oddsmith demo`: the whole service on this machine, with traffic to watch."""

from contextlib import ExitStack

import click

from oddsmith.errors import UserError
from oddsmith.inputs import Inputs, with_inputs
from oddsmith.settings import Settings, with_settings


@click.command()
@with_inputs
@click.option(
    "--events",
    type=click.IntRange(0),
    metavar="N",
    help="How many to play. 0 is no limit.  [default: 200,000, or all of FILE]",
)
@click.option(
    "--rate",
    type=click.IntRange(1),
    metavar="N",
    help="Events a second.  [default: up to 5,000, so that the demo lasts 20 s or more]",
)
@click.option(
    "--traffic-only", is_flag=True, help="Start nothing, and play to a service that runs at --brokers."
)
@with_settings("http", "brokers", "records", "unlabelled", "wait", "files", "maven_mirror")
def command(
    settings: Settings,
    inputs: Inputs,
    events: int | None,
    rate: int | None,
    traffic_only: bool,
) -> None:
    """Watch the service learn from simulated ad traffic, or from FILE.

    It starts the embedded Kafka and the service in a temporary folder, shows live figures, and ends with
    a summary. Ctrl-C ends it early. Nothing is kept, and nothing is left running.
    """
    if traffic_only and settings.brokers is None:
        raise UserError("--traffic-only needs --brokers: the Kafka of the service that is to be played to.")
    if settings.brokers is not None and not traffic_only:
        raise UserError(
            "The demo starts a Kafka of its own, and --brokers names another. Leave it out (--brokers= takes "
            "back a variable or a file), or add --traffic-only to publish the demo's events there."
        )
    with ExitStack() as stack:
        source = None
        if inputs:
            source = stack.enter_context(inputs.read(settings, labelled=True))

        from oddsmith.demo import plan, run

        if source:
            chosen = plan.of_file(source, settings, events, rate)
        else:
            chosen = plan.simulated(settings, events, rate)
        run.play(chosen, traffic_only)
