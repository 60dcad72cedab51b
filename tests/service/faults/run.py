"""The faults, and the run that deals them out."""

import asyncio
import math
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil
from confluent_kafka.admin import OffsetSpec

from tests.brokers import set_quota
from tests.processes import ODDSMITH
from tests.service.clients import until
from tests.service.faults.audit import Audit
from tests.service.faults.network import END_TXN
from tests.service.faults.traffic import Sender, Traffic
from tests.service.workers import altered

SETTINGS = {
    "partitions": 4,
    "scorers": 3,
    "joiners": 3,
    "sketch_size": "256KB",
    "snapshot_every": "256KB",
    "window": 50_000,
}
SETTINGS |= {"retrain_every": "5s"}
_NO_TRANSACTIONS = """
    from oddsmith.kafka.transactions import Writer
    start = Writer.__init__
    Writer.__init__ = lambda self, settings, _, *sizes: start(self, settings, None, *sizes)
"""
WITHOUT_TRANSACTIONS = altered(_NO_TRANSACTIONS)
FAULTS = ("kill", "freeze", "wipe", "add", "kill_trainer", "remove", "restart_broker", "stop_cluster")
FAULTS += ("cut_off_broker", "delay_requests", "impose_quota", "remake_topic")
_SECONDS_A_FAULT = 6
_PATIENCE = 300
_QUOTA = 64 << 10
_UNTIL_REPLACED = 6
"""Seconds after which the controller gives a silent broker's partitions to others."""


def schedule(faults, seed):
    """Every kind once in each round, in a new order."""
    draw = random.Random(seed)
    return [kind for _ in range(faults) for kind in draw.sample(FAULTS, len(FAULTS))][:faults]


def freezing_without_transactions(token):
    """The first worker to have scores to write takes the file `token`, and freezes before it writes them."""
    token.touch()
    freezing = f"""
    import contextlib, os, signal
    send = Writer.send
    def freeze_and_send(self, outbox):
        if outbox.rows:
            with contextlib.suppress(FileNotFoundError):
                os.unlink({str(token)!r})
                os.kill(os.getpid(), signal.SIGSTOP)
        return send(self, outbox)
    Writer.send = freeze_and_send
    """
    return altered(_NO_TRANSACTIONS + freezing)


class FaultRun:
    """The seed fixes the traffic and the faults, though not the instants at which they land."""

    def __init__(self, kafka, service, seed=0, workers=3, longest_outage=3.0, program=ODDSMITH):
        self._kafka, self._service, self._seed, self._program = kafka, service, seed, program
        self._random, self._longest_outage = random.Random(seed), longest_outage
        self._partitions = dict.fromkeys((service.events, service.labels), SETTINGS["partitions"])
        self._quota = ThreadPoolExecutor(1)
        self._quota_lifted = self._quota.submit(bool)
        self._disks, self._size, self._workers = (f"disk-{n}" for n in count()), workers, {}

    def run(self, events, faults, say=lambda text: None, minutes=math.inf):
        """The discrepancies after `faults`, a list of kinds, or as many of them as fit in `minutes`."""
        self.dealt, deadline = 0, time.monotonic() + 60 * minutes
        for _ in range(self._size):
            self.add()
        for worker in self._workers.values():
            worker.ready()
        traffic, share = Traffic(events, self._seed), events / (len(faults) + 1)
        sender = self._sender = Sender(self._service, traffic, share / _SECONDS_A_FAULT)
        audit = Audit(self._service, traffic)
        audit.start()
        self._service.callback(audit.stop)
        sender.start()
        for number, fault in enumerate(faults, 1):
            # Most faults find the service at work, and the rest find it recovering from the last.
            if number == 1 or self._random.random() < 0.75:
                self._until(lambda: self._hold_everything(self._workers.values()))
            sender.allowed = round(share * number)
            time.sleep(self._random.uniform(0.5, 2.5))
            say(f"fault {number} of {len(faults)}: {fault}")
            getattr(self, fault)()
            self.dealt = number
            if time.monotonic() > deadline:
                break
        sender.allowed = events
        self._quota_lifted.result()
        self._until(lambda: not sender.is_alive())
        assert not sender.failures, sender.failures
        ended = time.time()
        self._until(lambda: any(self._joined_up_to(ended, worker) for worker in self._workers.values()))
        return audit.discrepancies()

    def kill(self, disk=None, wipe=False):
        disk = disk or self._victim()
        self._workers[disk].kill()
        if wipe:
            shutil.rmtree(self._service.folder / disk, ignore_errors=True)
        self._workers[disk] = self._service.start(disk, self._program)

    def wipe(self):
        self.kill(wipe=True)

    def kill_trainer(self):
        self.kill(self._until(lambda: next((d for d, w in self._workers.items() if _trains(w)), None)))

    def freeze(self):
        self._workers[self._victim()].process.send_signal(signal.SIGSTOP)
        self.thaw()

    def thaw(self):
        """A worker that is frozen goes on once the others have taken its partitions."""
        frozen = self._until(lambda: next(filter(_is_frozen, self._workers.values()), None))
        self._until(lambda: self._hold_everything(w for w in self._workers.values() if w is not frozen))
        frozen.process.send_signal(signal.SIGCONT)

    def add(self):
        disk = next(self._disks)
        self._workers[disk] = self._service.start(disk, self._program)

    def remove(self):
        self._workers.pop(self._victim()).stop()

    def restart_broker(self):
        node = self._random.randrange(3)
        self._kafka.stop_node(node, kill=self._random.random() < 0.5)
        time.sleep(self._random.uniform(0, 3))
        self._kafka.start_node(node)

    def stop_cluster(self):
        self._await_starts()
        for node in range(3):
            self._kafka.stop_node(node, kill=True)
        time.sleep(self._random.uniform(0, self._longest_outage))
        self._kafka.start_node(0, 1, 2)

    def cut_off_broker(self):
        """It goes on answering as the leader that it no longer is, also to a worker that starts meanwhile."""
        with self._kafka.cut_off(self._random.randrange(3)):
            time.sleep(_UNTIL_REPLACED + self._random.uniform(0, 2))
            self.kill()
            time.sleep(self._random.uniform(4, 7))

    def delay_requests(self):
        """For a while, which may last into the next fault, some requests arrive after they were given up."""
        self._await_starts()
        draw, end = random.Random(self._random.random()), time.monotonic() + self._random.uniform(4, 8)

        def delay(kind):
            if time.monotonic() < end and draw.random() < (0.2 if kind == END_TXN else 0.02):
                return asyncio.sleep(draw.uniform(0.05, 3))
            return None

        self._kafka.delay = delay

    def impose_quota(self):
        """It lasts into the next faults."""

        def impose(seconds):
            set_quota(self._kafka.internal_address, self._service.name, _QUOTA)
            time.sleep(seconds)
            set_quota(self._kafka.internal_address, self._service.name, None)

        self._quota_lifted.result()
        self._quota_lifted = self._quota.submit(impose, self._random.uniform(8, 16))

    def remake_topic(self):
        """Once all of it has been read, with as many partitions as at first or with half as many."""
        # A worker that started in the gap would create the topic itself.
        self._await_starts()
        client, topic = self._service.client, self._random.choice(sorted(self._partitions))
        with self._sender.paused():
            self._until(lambda: self._positions(topic) == client.offsets(topic, OffsetSpec.latest))
            client.delete(topic)
            self._partitions[topic] = SETTINGS["partitions"] // self._random.choice((1, 2))
            client.create(topic, self._partitions[topic])

    def _await_starts(self):
        """A worker that cannot reach Kafka when it starts says so and ends, and nothing would restart it."""
        for worker in self._workers.values():
            self._until(worker.status)

    def _positions(self, topic):
        statuses = [worker.status() or {} for worker in self._workers.values()]
        held = [
            each for status in statuses for each in status.get("partitions", ()) if each["topic"] == topic
        ]
        return [each["position"] for each in sorted(held, key=lambda each: each["partition"])]

    def _victim(self):
        """The disk of a worker that holds a partition."""
        busy = self._until(lambda: [disk for disk, worker in self._workers.items() if _held(worker)])
        return self._random.choice(busy)

    def _hold_everything(self, workers):
        return (
            len(set().union(*map(_held, workers))) == sum(self._partitions.values()) + SETTINGS["joiners"] + 1
        )

    def _joined_up_to(self, moment, worker):
        joiners = (worker.status() or {}).get("joiners", {})
        clocks = [joiner["clock"] or 0 for joiner in joiners.values()]
        return len(clocks) == SETTINGS["joiners"] and min(clocks) > moment

    def _until(self, condition):
        return until(
            condition, _PATIENCE, lambda: "\n".join(w.log.read_text() for w in self._workers.values())
        )


def _held(worker):
    return {(each["topic"], each["partition"]) for each in (worker.status() or {}).get("partitions", ())}


def _is_frozen(worker):
    return psutil.Process(worker.process.pid).status() == psutil.STATUS_STOPPED


def _trains(worker):
    return (worker.status() or {}).get("trainer")
