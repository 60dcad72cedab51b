"""Numbered events and their labels, and what an undisturbed service makes of them."""

import json
import threading
import time
from contextlib import contextmanager

import numpy as np

NONE = -1
BATCH = 20
"""Events that share a value of the field `batch`: few enough that decay cannot hide one of them."""


class Traffic:
    def __init__(self, events, seed):
        random = np.random.default_rng(seed)
        self.count = events
        self.sites = random.integers(10, size=events)
        self.broken = random.random(events) < 0.005
        self.first = (random.random(events) < 0.05 + 0.09 * self.sites).astype(int)
        self.first[random.random(events) < 0.2] = NONE
        self.early = random.random(events) < 0.05
        change = random.random(events)
        self.final = np.select(
            [self.first == NONE, change < 0.1, change < 0.13], [NONE, 1 - self.first, NONE], self.first
        )

    def event(self, number):
        fields = {
            "id": number,
            "number": f"n{number}",
            "batch": f"b{number // BATCH}",
            "site": f"s{self.sites[number]}",
        }
        return json.dumps(fields).encode()


class Sender(threading.Thread):
    """Sends at a steady rate, as far as it is `allowed`, and the last part quickly.

    Labels trail their events, and corrections those.
    """

    def __init__(self, service, traffic, rate):
        super().__init__(daemon=True)
        self.allowed, self.failures = 0, []
        self._service, self._traffic, self._step = service, traffic, max(1, round(rate * 0.05))
        self._producer, self._sending = self._new_producer(), threading.Lock()

    @contextmanager
    def paused(self):
        """All that was sent has arrived, and what follows comes from a producer that knows no old topic."""
        with self._sending:
            self._producer.flush()
            yield
            self._producer = self._new_producer()

    def _new_producer(self):
        options = {
            "message.timeout.ms": 0,
            "reconnect.backoff.max.ms": 500,
            "queue.buffering.max.messages": 0,
        }
        return self._service.client.producer(**options, **{"allow.auto.create.topics": False})

    def run(self):
        traffic, delay, sent = self._traffic, 40 * self._step, 0
        while sent < traffic.count + 2 * delay:
            time.sleep(0.05 if self.allowed < traffic.count else 0.002)
            end = sent + self._step if self.allowed >= traffic.count else min(sent + self._step, self.allowed)
            with self._sending:
                for number in range(sent, end):
                    self._send(number, number - delay, number - 2 * delay)
                self._producer.poll(0)
            sent = end
        self._producer.flush()

    def _send(self, new, labelled, corrected):
        traffic = self._traffic
        if new < traffic.count:
            if traffic.early[new] and traffic.first[new] != NONE:
                self._label(new, traffic.first[new])
            self._produce(
                self._service.events, new, traffic.event(new)[: -1 if traffic.broken[new] else None]
            )
        if 0 <= labelled < traffic.count and not traffic.early[labelled] and traffic.first[labelled] != NONE:
            self._label(labelled, traffic.first[labelled])
        if 0 <= corrected < traffic.count and traffic.final[corrected] != traffic.first[corrected]:
            self._label(corrected, traffic.final[corrected])

    def _label(self, number, label):
        value = json.dumps({"id": number, "label": None if label == NONE else int(label)})
        self._produce(self._service.labels, number, value, key_prefix="label")

    def _produce(self, topic, number, value, key_prefix=""):
        self._producer.produce(topic, value, f"{key_prefix}{number}", on_delivery=self._delivered)

    def _delivered(self, error, _):
        if error:
            self.failures.append(error)
