"""Reads a framework's local variable, for an object that it hands to no hook.

Each use has a test against the real framework, which fails if the variable is no longer there.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any


def local_on_stack(function: str | None, variable: str, kind: type = object) -> Any:
    """The innermost such variable on this thread, in a call of `function` if one is named. Else None."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        # Reading a frame's locals keeps them alive, so only a frame that has the variable is read.
        if function in (None, code.co_name) and variable in (
            code.co_varnames + code.co_cellvars + code.co_names
        ):
            value = frame.f_locals.get(variable)
            if value is not None and isinstance(value, kind):
                return value
    return None
