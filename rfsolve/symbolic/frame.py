"""Which domain an expression's coordinates belong to."""

from __future__ import annotations

from dataclasses import dataclass

from rfsolve.errors import ProblemError
from rfsolve.symbolic.nodes import TIME


@dataclass(frozen=True)
class Frame:
    """The names of the axes, and the shapes and time span that own them.

    A shape made by set operations shares its coordinates with each of its parts.
    """

    names: tuple[str, ...] = ()
    shapes: frozenset[int] = frozenset()
    clock: int | None = None
    time_name: str = "t"

    @property
    def labels(self) -> dict[int, str]:
        """The name of each axis."""
        return {TIME: self.time_name, **dict(enumerate(self.names))}

    @property
    def unowned(self) -> Frame:
        """The same names, in a frame that joins any domain's of as many dimensions."""
        return Frame(self.names, time_name=self.time_name)

    def join(self, other: Frame) -> Frame:
        """The frame of an expression that uses both, which must not be of different domains."""
        if other is self or other is NOWHERE:
            return self
        if self is NOWHERE:
            return other
        strangers = self.shapes and other.shapes and self.shapes.isdisjoint(other.shapes)
        resized = self.names and other.names and len(self.names) != len(other.names)
        if strangers or resized or len({self.clock, other.clock} - {None}) > 1:
            raise ProblemError(
                "mixed domains: these coordinates, fields or regions belong to different domains; "
                "take them all from the one that the problem is on"
            )
        space = self if self.shapes or not other.names else other
        time = other if self.clock is None else self
        return Frame(space.names, self.shapes | other.shapes, time.clock, time.time_name)


NOWHERE = Frame()
