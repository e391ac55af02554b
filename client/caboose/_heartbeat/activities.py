"""Says what a stack is doing, from the names of its files and functions alone."""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType, FrameType

from caboose._shared.profile import Activity, is_users_own

Stack = list[tuple[CodeType, int]]  # with line numbers, the innermost first

_MOST_FRAMES = 500
_COPIES = ("to", "cuda")
_GENERATOR = 0x20  # `inspect.CO_GENERATOR`

# Each is looked for in `path:function`.
_IN_ANY_CODE: dict[Activity, str] = {
    "data": r"/(torch/utils/data/dataloader|data_adapters/\w+|data/ops/iterator_ops)\.py:"
    r"|/(datasets/\w+_dataset|lightning/.*/fetchers)\.py:__(iter|next|getitems?)__$",
    "checkpoint": r"/(torch|torch/distributed/checkpoint|safetensors|orbax/.*|flax/.*|keras/.*saving)"
    r"/\w+\.py:save|:_?save_(checkpoint|pretrained|state|model)$",
    "evaluation": r"/(transformers/trainer\w*|keras/.*/trainer)\.py:(evaluate|predict)$"
    r"|/loops/evaluation_loop\.py:run$|/composer/.*:_eval_loop$",
    "compiling": r"/(torch/_dynamo/convert_frame|jax/_src/compiler)\.py:",
    "collective": r"/torch/distributed/(distributed_c10d|c10d_logger)\.py:",
}
# The parts of computing. Of several in one stack, as under an optimizer's closure, the first here counts.
_PASSES: dict[Activity, str] = {
    "backward": r"/torch/autograd/__init__\.py:(backward|grad)$|:_engine_run_backward$",
    "forward": r"/torch/nn/modules/module\.py:_call_impl$",
    "optimizer": r"/torch/optim/",
}
# Each must fit the whole name of a function.
_IN_THE_USERS: dict[Activity, str] = {
    "computing": r"(run_)?(train|fit)(ing)?(_\w+)?",
    "data": r"(get|next|load|fetch|read)_(next_)?(batch|data|sample|example)\w*|collate\w*",
    "checkpoint": r"(save|write|dump)_(checkpoint|ckpt|model|state|weights|snapshot)\w*|save",
    "evaluation": r"(run_|do_)?(eval|evaluate|evaluation|val|valid|validate|validation)(_\w+)?"
    r"|test(_(step|epoch|loop|model))?|estimate_loss",
}


@functools.lru_cache(4096)
def _meaning(path: str, function: str, is_generator: bool) -> tuple[bool, Activity | None]:
    is_own = is_users_own(path)
    for activity, pattern in (_IN_ANY_CODE | _PASSES).items():
        if re.search(pattern, f"{path}:{function}"):
            return is_own, activity
    for activity, pattern in _IN_THE_USERS.items() if is_own else ():
        if re.fullmatch(pattern, function.lstrip("_")):
            return is_own, activity
    # A plain function with such a name may well do the training too.
    is_loader = is_own and is_generator and re.search(r"batch|loader|data", function)
    return is_own, "data" if is_loader else None


@functools.lru_cache(256)
def _copies_a_tensor(code: CodeType, number: int) -> bool:
    """Such a line can wait for all that the GPU has yet to do."""
    offsets = [each.offset for each in dis.get_instructions(code) if each.argval in _COPIES]
    return any(start <= at < end for start, end, line in code.co_lines() if line == number for at in offsets)


def stack_of(frame: FrameType | None) -> Stack:
    stack: Stack = []
    while frame and len(stack) < _MOST_FRAMES:
        stack.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return stack


def place_of(stack: Stack) -> tuple[Activity, str, str]:
    """Its activity, the user's own line, and the innermost function that is public or the user's.

    The outermost activity counts, so an evaluation includes its loading. The search ends at a training
    function, which may itself have been called by a search's `evaluate`.
    """
    function = line = ""
    found: Activity | None = None
    passes = set()
    for code, number in stack:
        is_own, activity = _meaning(code.co_filename, code.co_name, bool(code.co_flags & _GENERATOR))
        if not function and (is_own or not code.co_name.startswith("_")):
            function = code.co_name
        if is_own and not line:
            line = f"{code.co_filename}:{number}"
        if activity == "computing":
            break
        if activity in _PASSES:
            passes.add(activity)
        elif not (is_own and activity == "data" and (function in _COPIES or _copies_a_tensor(*stack[0]))):
            found = activity or found
    return found or next((each for each in _PASSES if each in passes), "computing"), line, function
