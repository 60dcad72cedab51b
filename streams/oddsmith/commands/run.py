"""`oddsmith run`: the service."""

from contextlib import ExitStack
from dataclasses import replace

import click

from oddsmith.errors import UserError
from oddsmith.listening import listen, listen_for_mail
from oddsmith.settings import SECTIONS, Settings, with_settings


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="Where the embedded Kafka listens, on loopback. Default: a free port.",
)
@with_settings(*(section for section in SECTIONS if section != "files"))
def command(settings: Settings, port: int) -> None:
    """Run the service: score events, join their labels, and retrain.

    With no --brokers it starts the embedded Kafka, whose address is then the first line on standard output.
    More processes with the same --name share the work. Ctrl-C stops it.
    """
    if settings.brokers is None and (settings.role != "all" or settings.security_protocol != "PLAINTEXT"):
        flag = "--role" if settings.role != "all" else "--security-protocol"
        raise UserError(
            f"{flag} needs --brokers: the embedded Kafka serves one whole service, in plain text."
        )
    if settings.brokers is not None and port:
        raise UserError("--port is the embedded Kafka's, and --brokers names another. For HTTP, use --http.")
    with ExitStack() as stack:
        # Before anything else, so that a taken port costs no wait.
        listener, check = stack.enter_context(listen(settings)), None
        mail_sockets = {
            protocol: stack.enter_context(listen_for_mail(address, f"--{protocol}", settings))
            for protocol, address in (("spamd", settings.spamd), ("milter", settings.milter))
            if address
        }
        if settings.brokers is None:
            from oddsmith.embedded import EmbeddedKafka

            kafka = EmbeddedKafka(settings.data_dir / "kafka", port, maven_mirror=settings.maven_mirror)
            click.echo(stack.enter_context(kafka).address)
            settings, check = replace(settings, brokers=kafka.address), kafka.check

        from oddsmith.service.process import run

        run(settings, listener, mail_sockets, check)
