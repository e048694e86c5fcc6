"""Sharing the cores. An idle BLAS thread spins, so only one pool of threads may work at a time."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it can be found)
from threadpoolctl import ThreadpoolController

_WORTH_THREADS = 30_000.0  # microseconds; less work does not repay starting threads
_MOST_WORKERS = 8  # more would only wait for the interpreter's lock
_LEAST_BATCH = 16  # points, so that a call's overhead is shared


class _OneThread:
    """Holds some BLAS libraries to one thread each, until the last of its users has finished."""

    def __init__(self, holds: Callable[[Path], bool]) -> None:
        self._holds, self._lock, self._users = holds, threading.Lock(), 0
        self._limit: Any = None

    @cached_property
    def _pools(self) -> ThreadpoolController:
        pools = ThreadpoolController().select(user_api="blas")
        paths = [pool["filepath"] for pool in pools.info()]
        return pools.select(filepath=[path for path in paths if self._holds(Path(path))])

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._limit = self._limit if self._users else self._pools.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


def _is_scipys(library: Path) -> bool:
    """SciPy's wheel has a BLAS of its own, besides NumPy's."""
    return library.parent.name == "scipy.libs"


serial_scipy = _OneThread(_is_scipys)
serial_numpy = _OneThread(lambda library: not _is_scipys(library))


def _workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


def on_threads[T, R](function: Callable[[T], R], tasks: Sequence[T], worthwhile: bool) -> list[R]:
    """`function` of each task, in order."""
    if not worthwhile or len(tasks) < 4 or (workers := _workers()) == 1:
        return [function(task) for task in tasks]
    with serial_scipy(), serial_numpy():
        first = function(tasks[0])  # links the programs before the threads need them
        pool = ThreadPoolExecutor(workers, initializer=partial(np.seterr, **np.geterr()))
        try:
            return [first, *pool.map(function, tasks[1:])]
        finally:
            pool.shutdown(cancel_futures=True)


def in_batches(function: Any, points: np.ndarray, cost: float, most: int) -> np.ndarray:
    """`function` of the rows of `points`, at most `most` at a time, each `cost` microseconds."""
    with np.errstate(all="ignore"):
        is_quick = cost * len(points) < _WORTH_THREADS
        if is_quick and len(points) <= most:
            return function(points)
        # Short batches let Ctrl-C through; their length does not depend on the number of workers.
        step = int(min(most, max(_WORTH_THREADS / 2 / cost, _LEAST_BATCH)))
        batches = [points[start : start + step] for start in range(0, len(points), step)]
        return np.concatenate(on_threads(function, batches, worthwhile=not is_quick))
