"""`oddsmith broker`: the embedded Kafka alone."""

import time

import click

from oddsmith.settings import Settings, with_settings


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="Where to listen, on loopback. Default: a free port.",
)
@with_settings("embedded")
def command(settings: Settings, port: int) -> None:
    """Run the embedded Kafka alone.

    Once it is ready, its address is the first line on standard output. Ctrl-C stops it.
    """
    from oddsmith.embedded import EmbeddedKafka

    with EmbeddedKafka(settings.data_dir / "kafka", port, maven_mirror=settings.maven_mirror) as kafka:
        click.echo(kafka.address)
        while True:
            kafka.check()
            time.sleep(0.5)
