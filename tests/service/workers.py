"""`oddsmith run` as real processes, and a service as its users see it."""

import json
import random
import subprocess
import sys
import textwrap
import urllib.request
import uuid
from contextlib import ExitStack, suppress

from oddsmith.embedded.node import free_ports
from oddsmith.settings import Settings
from tests.processes import ODDSMITH
from tests.service.clients import Client, until

QUICK = {"partitions": 2, "shards": 2, "sketch-size": "4MB", "retrain-every": "1s", "session-timeout": "4s"}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if value is not None]


def clicks(first, count):
    """Events that one field predicts well, and their labels."""
    events, labels = [], []
    for number in range(first, first + count):
        draw = random.Random(number)
        site = draw.randrange(10)
        events.append({"id": number, "site": f"s{site}", "slot": {"w": draw.choice([300, 728])}})
        labels.append({"id": number, "label": int(draw.random() < 0.05 + 0.09 * site)})
    return events, labels


def labelled_clicks(first, count):
    """The same, as events that carry their labels."""
    return [event | label for event, label in zip(*clicks(first, count), strict=True)]


class Worker:
    def __init__(self, command, log, port, **options):
        self.log, self.port = log, port
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)

    def get(self, path):
        with _DIRECT.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
            return response.read().decode()

    def post(self, path, value):
        url = f"http://127.0.0.1:{self.port}{path}"
        with _DIRECT.open(url, json.dumps(value).encode(), timeout=10) as response:
            return response.read().decode()

    def status(self):
        """None while it does not answer."""
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError):
            return json.loads(self.get("/status"))
        return None

    def until(self, condition, seconds=120):
        """The first status of which `condition` holds."""

        def check():
            status = self.status()
            return status if status and condition(status) else None

        return until(check, seconds, lambda: f"{self.status()}\n{self.log.read_text()}")

    def ready(self):
        self.until(lambda status: status["ready"], 600)  # The first may have kernels to compile.
        return self

    def problem(self, kind, seconds=120):
        """What the status says of that kind of problem, once it does."""
        status = self.until(lambda status: any(each["kind"] == kind for each in status["problems"]), seconds)
        assert not status["healthy"]
        return next(each["what"] for each in status["problems"] if each["kind"] == kind)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Service(ExitStack):
    """One service with a name and topics of its own. Leaving the `with` block kills its workers."""

    def __init__(self, address, folder, client=None, **settings):
        super().__init__()
        self.name = name = settings.pop("name", None) or f"t{uuid.uuid4().hex[:8]}"
        self.events, self.labels, self.scored = (f"{name}-{each}" for each in ("events", "labels", "scored"))
        self.client, self.folder, self._started = client or Client(address), folder, 0
        topics = {"events-topic": self.events, "labels-topic": self.labels, "scored-topic": self.scored}
        own = {name.replace("_", "-"): value for name, value in settings.items()}
        self.settings = {"brokers": address, "name": name, **topics, **QUICK, **own}

    def start(self, disk=None, program=ODDSMITH, options=None, **settings):
        """A worker, with an empty data folder unless `disk` names an earlier one."""
        self._started += 1
        label, (port,) = f"{self.name}-{self._started}", free_ports(1)
        own = {"data-dir": self.folder / (disk or label), "http": f"127.0.0.1:{port}"}
        command = [*program, "run", *flags(self.settings | own), *flags(settings)]
        worker = Worker(command, self.folder / f"{label}.log", port, **(options or {}))
        self.callback(worker.kill)
        return worker

    def command(self, *arguments, status=0, **options):
        """The output of another command against this service: standard error if it is to fail."""
        command = [*ODDSMITH, *map(str, arguments[:2]), *flags(self.settings), *map(str, arguments[2:])]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def json(self, *arguments):
        return json.loads(self.command(*arguments, "--json"))

    def pin(self, worker, number=None):
        """Returns the model's number once the worker serves it. By default, it is the one that serves now."""
        number = number or worker.status()["model"]
        self.command("models", "pin", number)
        worker.until(lambda status: status["pin"] == status["model"] == number)
        return number

    def send(self, events, labels=()):
        self.client.send(self.events, events)
        self.client.send(self.labels, labels)

    def scores(self, count):
        """All the scored records, once there are at least `count`."""
        return [json.loads(record.value()) for record in self.client.read(self.scored, count, self.logs)]

    def dead_letters(self, count):
        return self.client.read(f"{self.name}.dead-letters", count, self.logs)

    def ids(self, count):
        return sorted(record["id"] for record in self.scores(count))

    def logs(self):
        return "\n".join(log.read_text() for log in sorted(self.folder.glob(f"{self.name}-*.log")))


def settings_of(service):
    topics = {"events_topic": service.events, "labels_topic": service.labels, "scored_topic": service.scored}
    return Settings(brokers=service.settings["brokers"], name=service.name, **topics)


def trained_on(count):
    """A condition on a status: the trainer has that many examples, and a model is serving."""
    return lambda status: status["model"] and status["trainer"] and status["trainer"]["examples"] >= count


def settled(count):
    """A condition on a status: the trainer has that many examples, and none of them is a preview."""
    return lambda status: (own := status["trainer"]) and (own["examples"], own["waiting"]) == (count, 0)


def serving_from(count):
    """A condition on a status: the model that is serving was fitted to that many examples or more."""
    return lambda status: any(
        each["number"] == status["model"] and each["figures"]["examples"] >= count
        for each in status["models"]
    )


def altered(code):
    """The `oddsmith` program, after `code` has run in its process."""
    return sys.executable, "-c", f"{textwrap.dedent(code)}\nfrom oddsmith.cli import main\nmain()"
