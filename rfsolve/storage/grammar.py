"""What each field of each kind of record may hold, checked before anything is built from it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rfsolve.storage.archive import Contents


class _Record(frozenset[str]):
    """An earlier record of one of these kinds."""


class _Array(NamedTuple):
    pool: str
    dimensions: int


class _Either:
    def __init__(self, *rules: Any) -> None:
        self.rules = rules


def _record(*kinds: str) -> _Record:
    return _Record(kinds)


# In a rule, ``int`` is not negative and ``float`` is finite. A list has any number of one thing,
# a tuple one of each, and None or a text stands for itself.
_VECTOR, _MATRIX = _Array("reals", 1), _Array("reals", 2)
_AXIS, _LIMIT = _Either(int, -1), _Either(None, float)
_ERROR = _Either(float, {"number": "inf"}, {"number": "nan"})
_SOLID = _record("box", "ball", "polygon", "implicit", "union", "intersection", "difference")
_SURFACE = _record("plane", "sphere", "level set")
_FEATURES = _record("ridges", "lattice", "waves", "polynomials")
_FUNCTIONS = _record("cells", "steps", "networks")
_DOMAIN, _WINDOW, _COMPONENT = _record("domain"), _record("window"), _record("component")
_BOX = {"lower": _VECTOR, "upper": _VECTOR}
_STEP = _Either(
    ("constant", float, float),
    ("coordinate", int),
    ("data", _record("data"), [_AXIS]),
    ("inside", _SOLID, [int]),
    (str, [int]),
)
_LAYER = _MATRIX, _Either(None, _VECTOR), float

_KINDS: dict[str, dict[str, Any]] = {
    "solution": {
        "domain": _DOMAIN,
        "unknowns": [_record("field", "parameter")],
        "functions": _FUNCTIONS,
        "errors": [_FUNCTIONS],
        "error_estimate": _Either(None, _ERROR),
        "standard_errors": [(str, _ERROR)],
        "has_cutoff": bool,
        "stats": _Either((int, int, int, float), (int, int, int, float, str)),
    },
    "domain": {
        "solid": _Either(None, _SOLID),
        "span": _Either(None, (float, float)),
        "names": [str],
        "label": str,
    },
    "field": {"name": str, "domain": _DOMAIN, "shape": [int], "is_complex": bool},
    "parameter": {"name": str, "is_complex": bool},
    "component": {"of": _record("field", "parameter"), "index": int},
    "cells": {"tree": [_record("cell", "wall", *_SURFACE)], "until": _LIMIT},
    "cell": {"window": _WINDOW, "terms": [(_COMPONENT, _WINDOW, _FEATURES, _VECTOR, float)]},
    "steps": {
        "fields": [_Either(None, _COMPONENT)],
        "numbers": [_Either(None, _COMPONENT)],
        "stretches": [_record("stretch")],
        "until": _LIMIT,
    },
    "stretch": {
        "times": _VECTOR,
        "tree": [_Either(int, _record("wall", *_SURFACE))],
        "cells": [(_WINDOW, _FEATURES)],
        "fields": _Array("reals", 5),
        "numbers": _Array("reals", 3),
    },
    "ridges": {"activation": str, "weights": _MATRIX, "biases": _VECTOR, "gain": float},
    "lattice": {"frequencies": [_VECTOR], "indices": _Array("integers", 2), "gain": float},
    "waves": {
        "harmonics": _Array("integers", 2),
        "frequencies": _VECTOR,
        "lengths": _Array("integers", 1),
    },
    "polynomials": {"degree": int, "weights": _MATRIX, "biases": _VECTOR},
    "networks": {"window": _WINDOW, "networks": [(_COMPONENT, str, [_LAYER], _VECTOR)]},
    "window": {**_BOX, "sides": [(_SURFACE, bool)]},
    "wall": {"column": int, "position": float},
    "plane": {"point": _VECTOR, "normal": _VECTOR, **_BOX},
    **{kind: {"center": _VECTOR, "radius": float} for kind in ("sphere", "ball")},
    **{kind: {"level": _record("formula"), **_BOX} for kind in ("level set", "implicit")},
    "box": _BOX,
    "polygon": {"vertices": _MATRIX},
    **{kind: {"parts": [_SOLID]} for kind in ("union", "intersection", "difference")},
    "formula": {"steps": [_STEP]},
    "data": {"functions": _FUNCTIONS, "domain": _DOMAIN, "symbol": _COMPONENT},
}


def require_grammatical(contents: Contents) -> None:
    """Raise unless each field fits its rule, records are in order, and each number is used once."""
    reader = _Reader(contents)
    for number, record in enumerate(contents.records):
        rules = _KINDS[kind := record["kind"]]
        reader.parts.append([])
        for name in (name for name in record | rules if name != "kind"):
            if (
                name not in record
                or name not in rules
                or not reader.fits(record[name], rules[name])
            ):
                raise ValueError(f"the {name} of record {number}, a {kind}, makes no sense")
        reader.kinds.append(kind)
    if not _is_in_order(reader.parts):
        raise ValueError("its records are unused or out of order")
    for name, spans in reader.spans.items():
        starts, stops = zip(*sorted([(0, 0), *spans]), strict=True)
        if (*starts, len(contents.pools[name])) != (0, *stops):
            raise ValueError(f"the arrays do not share out the {name}")


def _is_in_order(parts: list[list[int]]) -> bool:
    """Whether, from the last, each record comes just after those of its parts that are new."""
    done, pending = 0, [(len(parts) - 1, iter(parts[-1]))]
    while pending:
        number, own = pending[-1]
        if (new := next((part for part in own if part >= done), None)) is not None:
            pending.append((new, iter(parts[new])))
        elif number != done:
            return False
        else:
            done += 1
            pending.pop()
    return True


class _Reader:
    """Matches values with rules, and notes the records and the slices that they take."""

    def __init__(self, contents: Contents) -> None:
        self.kinds: list[str] = []
        self.parts: list[list[int]] = []
        """The records that each refers to."""
        self.spans: dict[str, list[tuple[int, int]]] = {name: [] for name in contents.pools}

    def fits(self, value: Any, rule: Any) -> bool:
        if isinstance(rule, _Either):
            return any(self.fits(value, own) for own in rule.rules)
        if isinstance(rule, _Record | _Array):
            return isinstance(value, dict) and self._refers(value, rule)
        if isinstance(rule, list | tuple):
            if not isinstance(value, list):
                return False
            rules = rule * len(value) if isinstance(rule, list) else rule
            return len(rules) == len(value) and all(map(self.fits, value, rules))
        if rule is float:
            return type(value) in (int, float) and math.isfinite(value)
        if rule is int:
            return type(value) is int and value >= 0
        if isinstance(rule, type):
            return type(value) is rule
        return type(value) is type(rule) and bool(value == rule)

    def _refers(self, value: dict[str, Any], rule: _Record | _Array) -> bool:
        if isinstance(rule, _Record):
            if value.keys() != {"record"} or not self.fits(index := value["record"], int):
                return False
            self.parts[-1].append(index)
            return index < len(self.kinds) and self.kinds[index] in rule
        parts = [value.get(name) for name in ("pool", "start", "shape")]
        if len(value) != len(parts) or not self.fits(
            parts, (rule.pool, int, (int,) * rule.dimensions)
        ):
            return False
        self.spans[rule.pool].append((value["start"], value["start"] + math.prod(value["shape"])))
        return True
