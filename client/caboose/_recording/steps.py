"""The step that a record takes when its caller gives none."""

from __future__ import annotations

from operator import index
from typing import Any

from caboose._shared.numbers import WHOLE_NUMBERS
from caboose._shared.records import COUNTED, LEVEL_BITS

_COUNTED_FLAGS = [level | COUNTED for level in range(LEVEL_BITS + 1)]


class Steps:
    def __init__(self, counter: int = 0) -> None:
        self.of_progress: int | None = None
        self.last_given: int | None = None
        self.counter = counter
        self.ended_at: int | None = None  # the step at which a framework said that training was over
        self.training_begins = False  # a framework has said so, and has not reported its progress yet
        self._counted_tags: set[str] | frozenset[str] = set()

    @property
    def given(self) -> int | None:
        return self.last_given if self.of_progress is None else self.of_progress

    @property
    def current(self) -> int:
        given = self.given
        return self.counter if given is None else given

    def is_resting(self) -> bool:
        """Whether training is over, so that a lack of progress is no stall."""
        return self.ended_at == self.current

    def choose(self, step: Any, tags: frozenset[str], flags: int) -> tuple[int, int]:
        """The step and its flags, for any but an `int`. Raises TypeError for one that needs a closer look."""
        if step is not None:
            if type(step) not in WHOLE_NUMBERS:
                raise TypeError
            self.last_given = step = index(step)
            return step, flags
        if (given := self.last_given if self.of_progress is None else self.of_progress) is not None:
            return given, flags
        counted = self._counted_tags
        if counted is tags or not counted.isdisjoint(tags):
            self.counter += 1
            self._counted_tags = tags
        elif type(counted) is set:
            counted.update(tags)
        else:
            self._counted_tags = {*counted, *tags}
        return self.counter, _COUNTED_FLAGS[flags]
