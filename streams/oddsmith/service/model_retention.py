"""Which models and states are kept, so that there is one to go back to and the topic stays bounded."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from oddsmith.kafka.transactions import Outbox
from oddsmith.service import chunks
from oddsmith.service.catalog import Catalog
from oddsmith.service.formats import Published, SavedState
from oddsmith.service.layout import Layout
from oddsmith.settings import Settings
from oddsmith_core import wire

Stored = TypeVar("Stored", Published, SavedState)

_NEWEST, _REFUSED, _AFTER_FORGETTING = 10, 20, 5
_MODEL_PERIODS = {60: 10, 3600: 12, 86400: 7}
"""The first model of each of the last 10 minutes, 12 hours and 7 days that had one."""
_STATE_PERIODS = {60: 3, 3600: 4}
_STATES_IN_REACH = 7


def add(outbox: Outbox, layout: Layout, catalog: Catalog, verdict: Published) -> None:
    """Publishes a verdict, and clears out old ones.

    A model is first retired and only deleted the next time, so that a pin cannot cross with its deletion.
    """
    staying, leaving = [verdict], []
    kept = worth_keeping([*catalog.verdicts.values(), verdict])
    outbox.add(layout.catalog, wire.encode(verdict), b"verdict.%d" % verdict.number)
    for number, old in catalog.verdicts.items():
        if number in kept or (catalog.pin and catalog.pin.number == number):
            staying.append(old)
        elif old.model and not old.retired:
            staying.append(old)
            outbox.add(layout.catalog, wire.encode(replace(old, retired=True)), b"verdict.%d" % number)
        else:
            leaving.append(old)
            outbox.add(layout.catalog, None, b"verdict.%d" % number)
    _delete_chunks(outbox, layout, leaving, staying)


def worth_keeping(verdicts: Collection[Published]) -> set[int]:
    in_order = sorted(verdicts, key=lambda verdict: verdict.number)
    passed = [verdict for verdict in in_order if verdict.passed and not verdict.retired]
    kept = passed[-_NEWEST:] + [verdict for verdict in in_order if not verdict.passed][-_REFUSED:]
    kept += [verdict for verdict in passed if "forgotten" in verdict.figures][-_AFTER_FORGETTING:]
    for seconds, count in _MODEL_PERIODS.items():
        kept += _firsts(passed, lambda verdict: verdict.time, seconds)[:count]
    return {verdict.number for verdict in kept}


def set_states(outbox: Outbox, layout: Layout, catalog: Catalog, kept: Sequence[SavedState]) -> None:
    """Makes these the catalog's states."""
    numbers = {state.number for state in kept}
    for state in kept:
        if catalog.states.get(state.number) != state:
            outbox.add(layout.catalog, wire.encode(state), b"state.%d" % state.number)
    leaving = [state for state in catalog.states.values() if state.number not in numbers]
    for state in leaving:
        outbox.add(layout.catalog, None, b"state.%d" % state.number)
    _delete_chunks(outbox, layout, leaving, kept)


def states_worth_keeping(states: Sequence[SavedState], settings: Settings) -> list[SavedState]:
    """Of states in their order: the last from before the reach of `forget`, the newest, and some between."""
    newest, seconds, examples = states[-1], settings.forget_reach, settings.forget_examples
    beyond = [
        place
        for place, state in enumerate(states)
        if newest.time - state.time >= seconds or newest.remembered - state.remembered >= examples
    ]
    states = states[max(beyond, default=0) :]
    kept = [newest, *_firsts(states, lambda state: state.time, max(seconds / _STATES_IN_REACH, 1))]
    kept += _firsts(states, lambda state: state.remembered, max(examples / _STATES_IN_REACH, 1))
    for period, count in _STATE_PERIODS.items():
        kept += _firsts(states, lambda state: state.time, period)[:count]
    return [state for state in states if state in kept]


def _firsts(in_order: Sequence[Stored], measure: Callable[[Stored], float], step: float) -> list[Stored]:
    """The first of those in each step of the measure, from the newest back."""
    return list({measure(each) // step: each for each in reversed(in_order)}.values())


def _delete_chunks(outbox: Outbox, layout: Layout, leaving: Iterable[Stored], kept: Iterable[Stored]) -> None:
    needed = {location for each in kept for location in each.locations}
    for location in {location for each in leaving for location in each.locations} - needed:
        for key in chunks.keys_of(location):
            outbox.add(layout.models, None, key)
