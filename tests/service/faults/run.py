"""The faults, and the run that deals them out."""

import math
import random
import shutil
import signal
import time
from itertools import count

from tests.processes import ODDSMITH
from tests.service.clients import until
from tests.service.faults.audit import Audit
from tests.service.faults.traffic import Sender, Traffic
from tests.service.workers import altered

SETTINGS = {
    "partitions": 3,
    "joiners": 3,
    "sketch_size": "256KB",
    "snapshot_every": "256KB",
    "window": 50_000,
}
SETTINGS |= {"retrain_every": "5s"}
WITHOUT_TRANSACTIONS = altered("""
    from oddsmith.kafka.transactions import Writer
    start = Writer.__init__
    Writer.__init__ = lambda self, settings, _, *sizes: start(self, settings, None, *sizes)
""")
FAULTS = ("kill", "freeze", "wipe", "add", "kill_trainer", "remove", "restart_broker", "stop_cluster")
_SECONDS_A_FAULT = 6
_PATIENCE = 300


def schedule(faults, seed):
    """Every kind once in each round, in a new order."""
    draw = random.Random(seed)
    return [kind for _ in range(faults) for kind in draw.sample(FAULTS, len(FAULTS))][:faults]


class FaultRun:
    """The seed fixes the traffic and the faults, though not the instants at which they land."""

    def __init__(self, kafka, service, seed=0, workers=3, longest_outage=3.0, program=ODDSMITH):
        self._kafka, self._service, self._seed, self._program = kafka, service, seed, program
        self._random, self._longest_outage = random.Random(seed), longest_outage
        self._disks, self._size, self._workers = (f"disk-{n}" for n in count()), workers, {}

    def run(self, events, faults, say=lambda text: None, minutes=math.inf):
        """The discrepancies after `faults`, a list of kinds, or as many of them as fit in `minutes`."""
        self.dealt, deadline = 0, time.monotonic() + 60 * minutes
        for _ in range(self._size):
            self.add()
        for worker in self._workers.values():
            worker.ready()
        traffic, share = Traffic(events, self._seed), events / (len(faults) + 1)
        sender, audit = (
            Sender(self._service, traffic, share / _SECONDS_A_FAULT),
            Audit(self._service, traffic),
        )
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
        frozen = self._workers[self._victim()]
        frozen.process.send_signal(signal.SIGSTOP)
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
        # A worker that finds no Kafka when it starts says so and ends, and nothing here would restart it.
        for worker in self._workers.values():
            self._until(worker.status)
        for node in range(3):
            self._kafka.stop_node(node, kill=True)
        time.sleep(self._random.uniform(0, self._longest_outage))
        self._kafka.start_node(0, 1, 2)

    def _victim(self):
        """The disk of a worker that holds a partition."""
        busy = self._until(lambda: [disk for disk, worker in self._workers.items() if _held(worker)])
        return self._random.choice(busy)

    def _hold_everything(self, workers):
        return len(set().union(*map(_held, workers))) == 3 * SETTINGS["partitions"] + 1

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


def _trains(worker):
    return (worker.status() or {}).get("trainer")
