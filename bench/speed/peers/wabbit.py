"""Vowpal Wabbit predicting and learning, with a dict as the join."""

import os

import orjson
from vowpalwabbit import PredictionType, Workspace
from vowpalwabbit.pyvw import pylibvw

# Of the settings in bench/quality that cross nothing, this has the least log loss on the traffic.
_OPTIONS = (
    "--loss_function logistic --link logistic -b 22 --quiet --ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l2 1"
)
_SIGNS = "-1 ", "1 "


class Wabbit:
    """Through its documented Python interface."""

    def __init__(self) -> None:
        self._workspace = Workspace(_OPTIONS)

    def predict(self, line: str) -> float:
        return self._workspace.predict(line, PredictionType.SCALAR)

    def learn(self, line: str, label: int) -> None:
        self._workspace.learn(_SIGNS[label] + line)


class UnwrappedWabbit(Wabbit):
    """Through the private bindings beneath that interface, whose checks cost more than the learning."""

    def predict(self, line: str) -> float:
        (example,) = self._workspace._parse(line)
        pylibvw.vw.predict(self._workspace, example)
        probability = example.get_simplelabel_prediction()
        self._workspace._finish_example(example)
        return probability

    def learn(self, line: str, label: int) -> None:
        (example,) = self._workspace._parse(_SIGNS[label] + line)
        pylibvw.vw.learn(self._workspace, example)
        self._workspace._finish_example(example)


WABBITS = {"documented": Wabbit, "private": UnwrappedWabbit}
COUNTS = 13
TEMPLATE = " ".join(["|", *(f"I{n}=%s" for n in range(COUNTS)), *(f"C{n}=%s" for n in range(26))])
"""The peers know the fields and their order, and that a count is best taken by its size."""


class Join:
    """Keeps everything in memory, so a restart loses the model and the waiting events."""

    def __init__(self, interface: str) -> None:
        self._wabbit = WABBITS[interface]()
        self._waiting: dict[int, str] = {}
        self._early: dict[int, int] = {}
        self._taught = 0

    def score(self, value: bytes) -> bytes:
        number, *values = orjson.loads(value).values()
        values[:COUNTS] = [count and count.bit_length() for count in values[:COUNTS]]
        line = TEMPLATE % tuple(values)
        record = orjson.dumps({"id": number, "probability": self._wabbit.predict(line)})
        if number in self._early:
            self._teach(line, self._early.pop(number))
        else:
            self._waiting[number] = line
        return record

    def learn(self, value: bytes) -> None:
        label = orjson.loads(value)
        if line := self._waiting.pop(label["id"], None):
            self._teach(line, label["label"])
        else:
            self._early[label["id"]] = label["label"]

    def _teach(self, line: str, label: int) -> None:
        self._wabbit.learn(line, label)
        self._taught += 1
        if not self._taught % 1000:
            os.write(1, b"taught %d\n" % self._taught)
