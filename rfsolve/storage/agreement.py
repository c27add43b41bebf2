"""Whether functions from a file are those of some symbols on a domain."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from rfsolve.arrays import Host
from rfsolve.geometry.extents import Extent
from rfsolve.geometry.partition import Split, Tree, Wall, Window, leaves
from rfsolve.results.expansion import Expansion, Functions
from rfsolve.results.solution import Solution
from rfsolve.results.trajectory import Trajectory
from rfsolve.storage.records import require
from rfsolve.symbolic.nodes import TIME, Symbol
from rfsolve.training.parameters import Trained


def require_sound(solution: Solution) -> None:
    """Raise unless a solution's functions and errors are those of its unknowns."""
    symbols = {symbol for unknown in solution.unknowns.values() for symbol in unknown.symbols}
    fields = {symbol for symbol in _symbols_of(solution.functions) if symbol.axes}
    require(fields and fields <= symbols, "its functions are of other unknowns")
    for functions in (solution.functions, *solution.errors):
        require_agreement(functions, symbols, solution.domain.extent)
    require(solution.unknowns.keys() >= solution.standard_errors.keys(), "an unknown is missing")
    errors = solution.error_estimate or 0.0, *solution.standard_errors.values()
    require(not any(error < 0 for error in errors), "an error is negative")


def _symbols_of(functions: Functions) -> set[Symbol]:
    if isinstance(functions, Expansion):
        return {symbol for piece in leaves(functions.tree) for symbol in piece.bases}
    if isinstance(functions, Trajectory):
        return {*filter(None, [*functions.fields, *functions.numbers])}
    assert isinstance(functions, Trained)
    return {*functions.models}


def require_agreement(functions: Functions, symbols: Collection[Symbol], extent: Extent) -> None:
    """Raise unless they have every symbol everywhere, on cells that lie where their tree says."""
    space = tuple(axis for axis in extent.axes if axis != TIME)
    require(all({*s.axes} <= {*extent.axes} for s in symbols), "a field has another domain")
    if isinstance(functions, Expansion):
        for piece, lower, upper in _placed(functions.tree, len(extent.axes), len(space)):
            _require_between(piece.window, lower, upper, len(space))
            require(piece.bases.keys() >= {*symbols}, "a cell lacks a component")
            for basis in {basis for symbol, basis in piece.bases.items() if symbol.axes}:
                _require_between(piece.window, basis.window.lower, basis.window.upper, len(space))
    elif isinstance(functions, Trajectory):
        _require_steps(functions, symbols, extent, len(space))
    else:
        assert isinstance(functions, Trained)
        require(functions.axes == extent.axes, "the networks have other axes")
        require(functions.models.keys() >= {*symbols}, "a component lacks its network")


def _require_steps(
    steps: Trajectory, symbols: Collection[Symbol], extent: Extent, dimension: int
) -> None:
    require(extent.has_time, "there are steps, but no time")
    for symbol in symbols:
        own = steps.fields if {*symbol.axes} - {TIME} else steps.numbers
        require(
            symbol in own and [*steps.fields, *steps.numbers].count(symbol) == 1,
            "a component lacks its steps",
        )
    reached = extent.box.lower[0]
    for stretch in steps.stretches:
        require(abs(stretch.times[0] - reached) <= extent.time_slack, "the steps leave a gap")
        reached, tree, bases = stretch.times[-1], stretch.layout.tree, stretch.layout.bases
        require(bool(bases) or not steps.fields, "a field lacks its cells")
        for cell, lower, upper in _placed(tree, dimension, dimension) if bases else ():
            _require_between(bases[cell].window, lower, upper, dimension)
    last = extent.box.upper[0] if steps.until is None else steps.until
    require(reached >= last - extent.time_slack, "the steps end early")


def _placed(tree: Tree[Any], columns: int, dimension: int) -> Iterator[tuple[Any, Host, Host]]:
    """Each leaf, with the bounds that the walls above it set."""
    pending = [(tree, Window(np.full(columns, -np.inf), np.full(columns, np.inf)))]
    while pending:
        node, box = pending.pop()
        if not isinstance(node, Split):
            yield node, box.lower, box.upper
            continue
        halves = box, box
        if isinstance(divider := node.divider, Wall):
            halves = box.halves(divider)
        else:
            require(len(divider.lower) == dimension, "a surface has other axes")
        pending += zip((node.below, node.above), halves, strict=True)


def _require_between(window: Window, lower: Host, upper: Host, dimension: int) -> None:
    sides = {len(surface.lower) for surface, _ in window.sides}
    require(len(window.lower) == len(lower) and sides <= {dimension}, "a cell has other axes")
    middle = (window.lower + window.upper) / 2
    require(((lower <= middle) & (middle <= upper)).all(), "a cell is out of place")
