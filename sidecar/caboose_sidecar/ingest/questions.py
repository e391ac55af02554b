"""Asks the index on threads of their own, as it may first have to read a whole run."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
import traceback
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from caboose_sidecar.index.database import Index
from caboose_sidecar.query.catalog import NotFound

T = TypeVar("T")

_MOST_AT_ONCE = 16


class Questions:
    """All of a job's ranks ask at once. Those who ask while an answer is under way share the next one."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._askers: dict[Hashable, list[Callable[[Any], None]]] = {}

    @property
    def are_open(self) -> bool:
        return bool(self._askers)

    def ask(self, key: Hashable, question: Callable[[Index], T], then: Callable[[T | None], None]) -> bool:
        """False if too many are open. The answer is None if the index cannot give one."""
        with self._lock:
            if key in self._askers:
                self._askers[key].append(then)
            elif len(self._askers) < _MOST_AT_ONCE:
                self._askers[key] = [then]
                threading.Thread(
                    target=self._answer, args=(key, question), name="question", daemon=True
                ).start()
            return key in self._askers

    def _answer(self, key: Hashable, question: Callable[[Index], object]) -> None:
        while True:
            with self._lock:
                askers, self._askers[key] = self._askers[key], []
            began, answer = time.monotonic(), None
            try:
                answer = answer_to(question, self._index)
            except Exception:  # a bug, for which nobody must wait for ever
                traceback.print_exc()
            for then in askers:
                then(answer)
            with self._lock:
                if not self._askers[key]:
                    del self._askers[key]
                    return
            time.sleep(time.monotonic() - began)  # so that it takes half of the interpreter at most


def answer_to(question: Callable[[Index], T], index: Index) -> T | None:
    with contextlib.suppress(OSError, sqlite3.Error, NotFound):
        return index.repairing(lambda: question(index))
    return None
