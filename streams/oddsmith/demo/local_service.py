"""The demo's own Kafka and service, which end with it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

from oddsmith.child_process import ChildProcess
from oddsmith.embedded import EmbeddedKafka, jars
from oddsmith.embedded.node import free_ports
from oddsmith.errors import UserError
from oddsmith.listening import listen
from oddsmith.setting_types import Address
from oddsmith.settings import Settings

_ANSWER_SECONDS = 5


@dataclass(frozen=True)
class LocalService:
    settings: Settings
    kafka: EmbeddedKafka
    service: ChildProcess

    @property
    def url(self) -> str:
        return f"http://{self.settings.http}/"

    async def status(self) -> dict[str, Any] | None:
        """The service's status, or None while it does not answer. Raises if it or Kafka has ended."""
        self.kafka.check()
        if self.service.status is not None:
            last = (self.service.output().strip().splitlines() or ["it gave no reason"])[-1]
            raise UserError(
                f"The demo's service ended with status {self.service.status}: {last.removeprefix('Error: ')}"
            )
        token, timeout = self.settings.http_token, aiohttp.ClientTimeout(_ANSWER_SECONDS)
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        try:
            async with aiohttp.request("GET", f"{self.url}status", headers=headers, timeout=timeout) as reply:
                return await reply.json()
        except (aiohttp.ClientError, TimeoutError):
            return None


def prepare(settings: Settings) -> Settings:
    """Settles the HTTP address and downloads Kafka, before the live display takes the terminal."""
    try:
        with listen(settings) as listener:
            address = Address(*listener.getsockname()[:2])
    except UserError:
        if "http" in settings.given:
            raise
        address = Address(settings.http.host, *free_ports(1))
    if not settings.http.port:
        # The system could give the port that it chose to a connection, before the service has started.
        address = Address(address.host, *free_ports(1))
    jars.fetch(jars.read_lock(jars.BROKER_LOCK), settings.maven_mirror)
    return replace(settings, http=address)


@contextmanager
def started(settings: Settings, say: Callable[[str], None]) -> Iterator[LocalService]:
    parent = settings.data_dir if "data_dir" in settings.given else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="oddsmith-demo-", dir=parent)))
        say("Starting Kafka")
        kafka = stack.enter_context(EmbeddedKafka(folder / "kafka", maven_mirror=settings.maven_mirror))
        # Nothing here is kept, so nothing needs to stop in good order.
        stack.callback(kafka.stop_node, 0, kill=True)
        say("Starting the service")
        settings = replace(settings, brokers=kafka.address, data_dir=folder, role="all")
        command = (sys.executable, "-P", "-m", "oddsmith", "run")
        service = ChildProcess(command, folder / "service.log", os.environ | settings.to_environment())
        stack.callback(service.stop, 0)
        yield LocalService(settings, kafka, service)
