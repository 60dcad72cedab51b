"""Storing and loading the learner's state. Its memory is by far the largest part, and is stored apart."""

from dataclasses import replace

from aiokafka import TopicPartition

from oddsmith.service import chunks
from oddsmith.service.formats import SavedState
from oddsmith.service.lease import Lease
from oddsmith.settings import Settings
from oddsmith_core.training.memory import Memory
from oddsmith_core.training.state import State


class StateStore:
    def __init__(self, settings: Settings, lease: Lease, home: TopicPartition) -> None:
        self._settings, self._lease, self._home = settings, lease, home
        self._last: tuple[SavedState, Memory] | None = None

    async def load(self, saved: SavedState) -> State:
        state = await chunks.load(self._settings, saved.state, State)
        if saved.memory:
            memory = await chunks.load(self._settings, saved.memory, Memory)
            state = replace(state, memory=memory.faded(saved.fade, state.memory.time))
        self._last = saved, state.memory
        return state

    async def store(self, state: State, number: int, time: float, position: int, oldest: int) -> SavedState:
        """Nobody reads it until the caller has put the result in the catalog."""
        memory, location, fade = state.memory, None, 1.0
        if len(memory.keys) and self._last and memory.keys is self._last[1].keys:
            # No example has entered it, so it has only faded.
            last, before = self._last
            location = last.memory
            fade = last.fade * float(memory.hessians.max()) / (float(before.hessians.max()) or 1)
        elif len(memory.keys):
            location = await chunks.store(self._lease, self._home, f"memory.{number}", memory)
        rest = replace(state, memory=Memory(time=memory.time))
        stored = await chunks.store(self._lease, self._home, f"state.{number}", rest)
        saved = SavedState(
            number, time, position, oldest, state.left, state.remembered, stored, location, fade
        )
        self._last = saved, memory
        return saved
