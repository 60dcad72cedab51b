import sys
import tempfile
import time
from pathlib import Path

import click

from tests.processes import ODDSMITH
from tests.service.clients import Client
from tests.service.faults.network import ProxiedKafka
from tests.service.faults.run import SETTINGS, WITHOUT_TRANSACTIONS, FaultRun, schedule
from tests.service.workers import Service


@click.command(context_settings={"show_default": True})
@click.option("--events", default=1_000_000)
@click.option("--faults", default=200)
@click.option("--seed", default=0)
@click.option("--longest-outage", default=40.0, help="Seconds for which the whole cluster may be down.")
@click.option("--minutes", default=float("inf"), help="After this long, no more faults are dealt.")
@click.option("--without-transactions", is_flag=True, help="The audit should then find discrepancies.")
def main(events, faults, seed, longest_outage, minutes, without_transactions):
    """Send numbered traffic through three workers and three brokers that keep failing, then audit it."""
    folder, started = Path(tempfile.mkdtemp(prefix="oddsmith-faults-")), time.monotonic()

    def say(text):
        click.echo(f"{time.monotonic() - started:6.0f} s  {text}", err=True)

    say(f"logs and data are in {folder}")
    with (
        ProxiedKafka(folder / "kafka", nodes=3) as kafka,
        Service(kafka.address, folder, Client(kafka.internal_address), **SETTINGS) as service,
    ):
        program = WITHOUT_TRANSACTIONS if without_transactions else ODDSMITH
        run = FaultRun(kafka, service, seed, longest_outage=longest_outage, program=program)
        found = run.run(events, schedule(faults, seed), say, minutes)
    say("done")
    outcome = ", ".join(f"{count:,} {kind}" for kind, count in found.items()) or "no discrepancy"
    click.echo(f"{events:,} events, {run.dealt} faults, seed {seed}: {outcome}")
    sys.exit(bool(found))


main()
