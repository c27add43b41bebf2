"""Objects as a flat list of JSON records, each of which refers only to earlier ones."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rfsolve.arrays import Host
from rfsolve.errors import ProblemError
from rfsolve.storage.archive import POOLS, Contents
from rfsolve.storage.grammar import require_grammatical


class Kind(NamedTuple):
    """How one class is stored. The name and the fields are part of the format, and never change."""

    name: str
    cls: type
    """Matched exactly, since a subclass may compute something that its parent's fields omit."""
    describe: Callable[[Any], Mapping[str, Any]]
    """Gives an object's fields: numbers, text, arrays, lists and objects of other kinds."""
    build: Callable[..., Any]
    """Takes those fields as keywords."""
    also: tuple[type, ...] = ()
    """Subclasses that the same fields describe."""


def attributes(*names: str) -> Callable[[Any], dict[str, Any]]:
    """Describes an object by some of its attributes."""
    return lambda thing: {name: getattr(thing, name) for name in names}


def require(condition: Any, complaint: str) -> None:
    """For builders: what is read must agree with itself."""
    if not condition:
        raise ValueError(complaint)


def pack(root: Any, kinds: Iterable[Kind]) -> Contents:
    """The records of an object and of all that it holds; its own comes last."""
    packer = _Packer(kinds)
    packer.encode(root)
    pools = {
        name: np.concatenate([np.empty(0, dtype), *packer.arrays[name]], dtype=dtype)
        for name, dtype in POOLS.items()
    }
    return Contents(packer.records, pools)


class _Packer:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._kinds = {cls: kind for kind in kinds for cls in (kind.cls, *kind.also)}
        self.records: list[dict[str, Any]] = []
        self.arrays: dict[str, list[Host]] = {name: [] for name in POOLS}
        self._sizes = dict.fromkeys(POOLS, 0)
        self._seen: dict[int, tuple[int, Any]] = {}
        """By id, each object's record, and the object, so that the id stays its own."""

    def encode(self, value: Any) -> Any:
        if type(value) in self._kinds:
            return {"record": self._record(value)}
        if isinstance(value, np.ndarray):
            pool = "integers" if value.dtype.kind in "iu" else "reals"
            start, self._sizes[pool] = self._sizes[pool], self._sizes[pool] + value.size
            self.arrays[pool].append(value.ravel())
            return {"pool": pool, "start": start, "shape": list(value.shape)}
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"number": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        raise ProblemError(f"a {type(value).__name__} cannot be saved; pickle keeps any solution")

    def _record(self, thing: Any) -> int:
        if id(thing) not in self._seen:
            kind = self._kinds[type(thing)]
            fields = {name: self.encode(value) for name, value in kind.describe(thing).items()}
            self._seen[id(thing)] = len(self.records), thing
            self.records.append({"kind": kind.name, **fields})
        return self._seen[id(thing)][0]


def unpack(contents: Contents, kinds: Iterable[Kind]) -> Any:
    """The object of the last record. Nothing is called but the kinds' own builders."""
    require_grammatical(contents)
    builders = {kind.name: kind.build for kind in kinds}
    built: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case list():
                return [decode(item) for item in value]
            case {"record": int(index)}:
                return built[index]
            case {"number": str(text)}:
                return float(text)
            case {"pool": pool, "start": int(start), "shape": list(shape)}:
                size = math.prod(shape)
                return contents.pools[pool][start : start + size].reshape(shape)
            case _:
                return value

    for record in contents.records:
        fields = {name: decode(value) for name, value in record.items()}
        built.append(builders[fields.pop("kind")](**fields))
    return built[-1]
