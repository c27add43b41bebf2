"""`save` and `load`."""

from typing import Any

import numpy as np

from rfsolve.backend import NUMPY, Backend, get_backend
from rfsolve.errors import FormatError
from rfsolve.files import PathLike, as_path
from rfsolve.geometry.domains import Domain
from rfsolve.problem.unknowns import Field, Parameter
from rfsolve.results.expansion import Functions
from rfsolve.results.solution import Solution, Stats
from rfsolve.results.solved import Known, known
from rfsolve.storage import archive
from rfsolve.storage.agreement import require_agreement, require_sound
from rfsolve.storage.formulas import FORMULA
from rfsolve.storage.functions import function_kinds
from rfsolve.storage.geometry import CELLS, SOLIDS, domain_kind
from rfsolve.storage.loaded import Loaded
from rfsolve.storage.records import Kind, attributes, pack, require, unpack
from rfsolve.symbolic.nodes import Symbol


def save(solution: Solution, path: PathLike) -> None:
    """See ``Solution.save``."""
    archive.write(as_path(path), pack(solution, _kinds(NUMPY)))


def load(path: PathLike, *, backend: str | Backend = "numpy") -> Solution:
    """Open a file that ``solution.save`` wrote, on any backend. No code in it is run.

    Its fields are ``solution["u"]`` and ``solution.unknowns["u"]``, and its coordinates
    ``solution.domain.coords``. Fields of the same names on a domain of the same geometry, and
    that domain's regions, stand for the saved ones.

    Raises
    ------
    FormatError
        If the file is truncated, edited, damaged, of another program or of a newer format.
    """
    file, kinds = as_path(path), _kinds(get_backend(backend))
    try:
        with np.errstate(all="ignore"):
            solution: Solution = unpack(contents := archive.read(file), kinds)
            require(isinstance(solution, Solution), "it holds no solution")
            if not contents.is_as_saved:
                require_sound(solution)
    except (FormatError, OSError, MemoryError):
        raise
    except Exception as error:
        raise FormatError(f"{file} is damaged or too large, and was not loaded: {error}") from error
    return solution


def _kinds(backend: Backend) -> list[Kind]:
    return [
        *(FORMULA, *SOLIDS, *CELLS, domain_kind(), *function_kinds(backend)),
        Kind("field", Field, attributes("name", "domain", "shape", "is_complex"), _field),
        Kind("parameter", Parameter, attributes("name", "is_complex"), _parameter),
        Kind("component", Symbol, _describe_component, lambda of, index: of.symbols[index]),
        Kind("data", Known, attributes("functions", "domain", "symbol"), _data),
        Kind("solution", Solution, _describe_solution, _solution, (Loaded,)),
    ]


def _field(name: str, domain: Domain, shape: list[int], is_complex: bool) -> Field:
    return Field(name, domain, shape, complex if is_complex else float)


def _parameter(name: str, is_complex: bool) -> Parameter:
    return Parameter(name, 1j if is_complex else 1.0)


def _describe_component(symbol: Symbol) -> dict[str, Any]:
    return {"of": symbol.owner, "index": symbol.owner.symbols.index(symbol)}


def _data(functions: Functions, domain: Domain, symbol: Symbol) -> Symbol:
    require_agreement(functions, [symbol], domain.extent)
    return known(functions, domain, symbol)


def _describe_solution(solution: Solution) -> dict[str, Any]:
    stats = solution.stats
    return {
        **attributes("domain", "functions", "errors", "error_estimate", "has_cutoff")(solution),
        "unknowns": list(solution.unknowns.values()),
        "standard_errors": list(solution.standard_errors.items()),
        "stats": [stats.cells, stats.unknowns, stats.steps, stats.seconds, stats.formulation],
    }


def _solution(stats: list[Any], standard_errors: list[Any], **rest: Any) -> Solution:
    require(len({u.name for u in rest["unknowns"]}) == len(rest["unknowns"]), "a name repeats")
    return Loaded(stats=Stats(*stats), standard_errors=dict(standard_errors), **rest)
