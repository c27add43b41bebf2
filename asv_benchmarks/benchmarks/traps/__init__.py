"""Random problems that invite a wrong answer or a false diagnosis.

Each module lists its ``KINDS``, which take a random generator and return a ``Trap``.
"""

from importlib import import_module

import numpy as np

from .trap import sprung

FAMILIES = ("data", "integrals", "dimensions", "modes", "spectra", "spaces", "fits")


def attempt(family, seed, max_time=20):
    kinds = import_module(f"{__name__}.{family}").KINDS
    return sprung(kinds[seed % len(kinds)](np.random.default_rng(seed)), max_time)
