"""Transfers and synchronisations in a solve, counted on array-api-strict's stand-in device.

``python -m gpu.transfers [rows]``. An upload copies a host array to the device. A synchronisation
is whatever makes the host wait for it: fetching an array, or reading a number or a truth value.
"""

import contextlib
import sys
from collections import Counter
from unittest import mock

import array_api_strict
import numpy as np
from benchmarks.problems import ROWS

import rfsolve as rf
from rfsolve.backend import Backend

_READS = ("__dlpack__", "__float__", "__bool__", "__int__", "__index__")
_DEFAULT_ROWS = ("A1", "A2", "A3", "A8", "B5", "C12b")


class CountingBackend(Backend):
    """The stand-in device. Reads are seen only within ``counting``."""

    def __init__(self):
        super().__init__("counting", array_api_strict, array_api_strict.Device("device1"))
        self.counts, self._array = Counter(), type(self.zeros(1))

    def asarray(self, values):
        if not isinstance(values, self._array):
            self.counts.update(uploads=1, uploaded=np.asarray(values).nbytes)
        return super().asarray(values)

    def solve_upper(self, triangle, columns, transpose=False):
        # Only the stand-in goes through the host for this; CuPy has its own.
        before = self.counts.copy()
        solved = super().solve_upper(triangle, columns, transpose)
        self.counts = before
        return solved

    @contextlib.contextmanager
    def counting(self):
        def counted(read):
            def method(array, *args, **kwargs):
                self.counts.update(synchronisations=1, fetched=8 * array.size)
                return read(array, *args, **kwargs)

            return method

        methods = {name: counted(getattr(self._array, name)) for name in _READS}
        with mock.patch.multiple(self._array, **methods):
            yield


def main(names):
    print("| Problem | Cells | Steps | Uploads | MB up | Synchronisations | MB down |")
    print("|---" * 7 + "|")
    for name in names:
        backend, problem = CountingBackend(), ROWS[name].build().problem
        with backend.counting():
            stats = rf.solve(problem, tol=ROWS[name].tol, backend=backend).stats
        counts = backend.counts
        up = f"{counts['uploads']} | {counts['uploaded'] / 1e6:.2g}"
        down = f"{counts['synchronisations']} | {counts['fetched'] / 1e6:.2g}"
        print(f"| {name} | {stats.cells} | {stats.steps} | {up} | {down} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or _DEFAULT_ROWS)
