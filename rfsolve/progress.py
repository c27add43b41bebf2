"""A line of progress for a person who is watching. Programs read the ``rfsolve`` logger."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from rfsolve import extras

# Work that ends within so many seconds shows nothing, unless progress was asked for.
_QUIET_SECONDS = 2.0
_CLOCK = "{desc}: {elapsed}{postfix}"
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"

# Each thread has its own, so concurrent solves never write to each other's line.
_line: ContextVar[Any] = ContextVar("line", default=None)


@contextlib.contextmanager
def showing(task: str, wanted: bool | None) -> Iterator[None]:
    """Show what is reported within. None means: if tqdm is installed and a person is watching."""
    line = _open(task, 0.0) if wanted else None
    if wanted is None and _is_watched():
        with contextlib.suppress(ImportError):
            line = _open(task, _QUIET_SECONDS)
    outer = _line.set(line)
    try:
        yield
    finally:
        _line.reset(outer)
        if line is not None:
            line.close()


def report(state: str | None = None, done: float | None = None) -> None:
    """Say how the work stands, and what fraction of it is done if that is known."""
    line = _line.get()
    if line is None:
        return
    if state is not None:
        line.set_postfix_str(state, refresh=False)
    if done is not None:
        line.bar_format, line.n = _BAR, done
    line.update(0)


def _is_watched() -> bool:
    """Whether this is the main thread of a terminal or a notebook, and not a pool's worker."""
    processes = sys.modules.get("multiprocessing")
    if threading.current_thread() is not threading.main_thread() or (
        processes and processes.parent_process()
    ):
        return False
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or bool(sys.stderr and sys.stderr.isatty())


def _open(task: str, delay: float) -> Any:
    bar = _without_side_effects(extras.require("tqdm", "progress=True").tqdm)
    return bar(desc=task, total=1.0, bar_format=_CLOCK, delay=delay, miniters=0, leave=False)


@functools.cache
def _without_side_effects(tqdm: type) -> Any:
    """Plain tqdm leaves a thread running, and its lock fixes multiprocessing's start method."""
    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar
