"""A run's tags: flattening nested mappings into them, checking their limits, and caching their frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from caboose._recording import shapes
from caboose._recording.shapes import Shape
from caboose._recording.values import Nesting, items_of
from caboose._shared.guard import reraise_if_from_signal_handler
from caboose._shared.limits import Limits, Reason
from caboose._shared.numbers import PLAIN_NUMBERS
from caboose._shared.records import Template, template_of
from caboose._shared.text import to_text
from caboose._transport.stream_handle import StreamHandle

_MAX_CACHED_TAGS = 200_000


def quoted(tag: str) -> str:
    return repr(tag if len(tag) <= 80 else f"{tag[:80]}...")


class TagRegistry:
    def __init__(self, handle: StreamHandle, limits: Limits) -> None:
        self.shapes: dict[str, dict[object, Any]] = {}  # by name scope, and then by all keys or by the first
        self.scalars: set[str] = set()
        self._handle = handle
        self._limits = limits
        self._admitted: set[str] = set()
        self._templates: dict[tuple[str, ...], Template] = {}
        self._slow: set[str] = set()
        self._cached_tags = 0

    def flatten(
        self,
        prefix: str,
        values: Mapping[Any, Any],
        parents: tuple[int, ...] = (),
        nesting: Nesting | None = None,
        outermost: str = "",
    ) -> Iterator[tuple[str, Any]]:
        parents = (*parents, id(values))
        for key, value in items_of(values):
            tag = prefix + (key if type(key) is str and key.isascii() else to_text(key))
            # All that is under a key that is too long is refused as one.
            if type(value) is float or not isinstance(value, Mapping) or len(tag) > self._limits.tag.value:
                if self.admit(tag):
                    yield tag, value
                continue
            nesting = nesting or Nesting(self._limits)
            if id(value) in parents:
                self._handle.drop(Reason.UNSUPPORTED_VALUE, quoted(tag), "the mapping contains itself")
            elif problem := nesting.problem(value, len(value), len(parents)):
                what = f"a part of {quoted(outermost or tag)}"  # one warning, for there can be thousands
                self._handle.drop(Reason.NESTED_TOO_DEEP, what, "it is {} ({})".format(*problem))
            else:
                yield from self.flatten(f"{tag}/", value, parents, nesting, outermost or tag)

    def admit(self, tag: str) -> bool:
        if tag in self._admitted:
            return True
        limits = self._limits
        if len(tag) > limits.tag.value or len(tag.encode()) > limits.tag.value:
            self._handle.drop(Reason.TAG_TOO_LONG, quoted(tag), f"the tag is too long ({limits.tag})")
        elif len(self._admitted) >= limits.tag_count.value:
            self._handle.drop(Reason.TOO_MANY_TAGS, "new tags", f"the run has too many ({limits.tag_count})")
        else:
            self._admitted.add(tag)
            return True
        return False

    def keep_off_fast_path(self, tags: Sequence[str]) -> None:
        """Their values may be waiting for a GPU, and a plain number must not overtake those."""
        if not self._slow.issuperset(tags):
            self._slow.update(tags)
            self._forget_shapes()

    def _forget_shapes(self) -> None:
        self._templates, self._cached_tags = {}, 0
        self.shapes.clear()

    def template(self, tags: Sequence[str]) -> Template:
        """For the frames of these admitted tags."""
        if (known := self._templates.get(key := tuple(tags))) is None:
            self.scalars.update(tags)
            if self._cached_tags > _MAX_CACHED_TAGS:
                self._forget_shapes()
            known = self._templates[key] = template_of(tags)
            self._cached_tags += len(tags)
        return known

    def learn_shape(self, prefix: str, values: dict[Any, Any], tags: Sequence[str]) -> None:
        """The call's values all go into one frame. The next such call can take the fast way."""
        shapes.learn_tensor_type()
        numbers: list[Any] = []
        try:
            keys = shapes.gather(values, numbers)
        except RuntimeError as error:  # a tensor of several elements, which was skipped
            reraise_if_from_signal_handler(error)
            return
        head = self.template(tags)[0]
        fits = len(head) + 8 * len(tags) + 32 <= self._limits.record.value
        if not (keys and fits and len(numbers) == len(tags) and self._slow.isdisjoint(tags)):
            return
        known = self.shapes.setdefault(prefix, {})
        if keys not in known and shapes.has_only_text_keys(values):
            known[keys] = Shape(head, tags, keys)
            # A shape is quickest to find by its first key, unless another begins with that too.
            known[keys[0]] = None if keys[0] in known else known[keys]
        if shape := known.get(keys):
            shape.plain_keys = len(keys) if PLAIN_NUMBERS.issuperset(map(type, values.values())) else 0
