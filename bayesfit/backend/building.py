"""The guard around all work on PyTensor's graphs."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, cast

import pytensor

_C_LOOP = "pytensor.link.c.cvm"
_PYTENSOR = threading.RLock()
_IS_QUIET = ContextVar("is_quiet", default=False)


class _WhileQuiet(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _IS_QUIET.get()


class _AnyInAQuietThread(Warning, metaclass=_WhileQuiet):
    """A category that holds every warning of a thread that is `quiet`, and none of another."""


@contextmanager
def quiet() -> Iterator[None]:
    """Ignores this thread's warnings. `catch_warnings` would silence every thread's, and for good
    if another thread saved the filters meanwhile; this filter does nothing if it is left behind.
    """
    token, entry = _IS_QUIET.set(True), ("ignore", None, _AnyInAQuietThread, None, 0)
    filters = cast(list[Any], warnings.filters)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(entry)
        _IS_QUIET.reset(token)


@contextmanager
def building() -> Iterator[None]:
    """PyTensor is not thread-safe, warns of nothing a user can mend, and may be set to float32."""
    with _PYTENSOR, quiet(), pytensor.config.change_flags(floatX="float64"):
        # Importing this module runs a C++ compiler, even for PyTensor's pure Python modes, which
        # do without it if the import fails.
        blocked = _C_LOOP not in sys.modules
        if blocked:
            sys.modules[_C_LOOP] = cast(Any, None)
        try:
            yield
        finally:
            if blocked:
                del sys.modules[_C_LOOP]
