"""The paper's theory as measurements of a loss or a run. Results are on the host."""

from rfsolve.theory.hypotheses import guarantees
from rfsolve.theory.kernels import limit_ntk, ntk, ntk_drift
from rfsolve.theory.rates import lojasiewicz
from rfsolve.theory.spectra import coercivity

__all__ = ["coercivity", "guarantees", "limit_ntk", "lojasiewicz", "ntk", "ntk_drift"]
