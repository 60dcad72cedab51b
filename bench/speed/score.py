"""The latency of POST /score, while the demo streams and retrains."""

import http.client
import json
import random
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import click
import numpy as np

from oddsmith.simulator import Simulator
from tests.demos import call, demo, samples

_CALLS_A_SECOND = 200


def time_calls(url: str, events: list[bytes], seconds: float) -> np.ndarray:
    """One connection, with random pauses so that calls do not fall into step with the stream's commits."""
    connection, taken, end = http.client.HTTPConnection(urlsplit(url).netloc), [], time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(random.expovariate(_CALLS_A_SECOND))
        started = time.perf_counter()
        connection.request("POST", "/score", random.choice(events))
        answer = connection.getresponse().read()
        taken.append(time.perf_counter() - started)
        assert json.loads(answer)["model"]
    return np.array(taken)


def report(title: str, url: str, events: list[bytes], seconds: float) -> None:
    before = samples(call(f"{url}/metrics").text)
    milliseconds = 1000 * time_calls(url, events, seconds)
    after = samples(call(f"{url}/metrics").text)
    quick, every = (
        after[key] - before[key]
        for key in (("oddsmith_event_latency_seconds_bucket", bound) for bound in ("0.25", "+Inf"))
    )
    median, high, highest = np.percentile(milliseconds, [50, 99, 100])
    print(
        f"{title}: {len(milliseconds):,} calls, median {median:.2f} ms, p99 {high:.2f} ms, "
        f"most {highest:.0f} ms; {quick / every:.1%} of {every:,.0f} streamed events within 250 ms"
    )


@click.command()
@click.option("--rate", default=5000, help="Events a second in the stream.")
@click.option("--seconds", default=15.0)
def main(rate: int, seconds: float) -> None:
    events = Simulator(1).take(10_000).events.to_bytes()
    large, done = b"[%b]" % b",".join(events), threading.Event()
    with TemporaryDirectory() as folder, demo(Path(folder), "--events=0", f"--rate={rate}") as running:
        running.playing().until(lambda status: status["model"])
        report("Beside the stream", running.url, events, seconds)

        def flood() -> None:
            while not done.is_set():
                assert call(f"{running.url}/score", large).status == 200

        (flooding := threading.Thread(target=flood, daemon=True)).start()
        report("And beside lists of 10,000, back to back", running.url, events, seconds)
        done.set()
        flooding.join()
        running.process.terminate()
        running.process.wait()


if __name__ == "__main__":
    main()
