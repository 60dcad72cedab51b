"""How long a mail server waits for a verdict."""

import base64
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from bench.library.data import folder_argument
from bench.library.timing import print_head, print_row
from bench.quality.stream import Stream
from oddsmith.embedded import EmbeddedKafka
from tests.mail.filters import MailService
from tests.service.workers import QUICK, trained_on

_MESSAGES = 1000


@click.command()
@folder_argument
@click.option("--rate", default=50, help="Messages a second.")
def latency(folder: Path, rate: int) -> None:
    """A whole service learns half of FOLDER's SpamAssassin corpus, and is asked about more over spamd."""
    stream = Stream.read(folder / "spamassassin.jsonl.gz")
    taught = [stream.events[row] | {"label": int(stream.labels[row])} for row in range(stream.half)]
    unseen = (base64.b64decode(event["mail_base64"]) for event in stream.events[stream.half :])
    with (
        tempfile.TemporaryDirectory() as home,
        EmbeddedKafka(Path(home, "kafka")) as kafka,
        MailService(kafka.address, Path(home), **dict.fromkeys(QUICK)) as service,
    ):
        worker = service.listen().ready()
        service.send(taught)
        worker.until(trained_on(len(taught)))
        print_head("Request", "Median, ms", "99th percentile", "Longest")
        for command in ("PROCESS", "REPORT"):
            waits = []
            for _ in range(_MESSAGES):
                message, started = next(unseen), time.perf_counter()
                answer = service.ask(command, message)
                waits.append(time.perf_counter() - started)
                assert b"EX_OK" in answer[:20] and b"unscored" not in answer[:300]
                time.sleep(max(0, 1 / rate - waits[-1]))
            print_row(command, *(f"{1000 * each:.1f}" for each in np.percentile(waits, [50, 99, 100])))
