"""What ``guarantees`` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Status: TypeAlias = Literal["holds", "fails", "not checkable"]


class Hypothesis(NamedTuple):
    """One assumption of a theorem, with what was found if it does not simply hold."""

    statement: str
    status: Status
    reason: str = ""

    def __str__(self) -> str:
        return f"[{self.status}] {self.statement}" + (f": {self.reason}" if self.reason else "")


def judged(statement: str, failure: str | None) -> Hypothesis:
    """A hypothesis that holds unless there is a reason why it fails."""
    return Hypothesis(statement, "fails" if failure else "holds", failure or "")


@dataclass(frozen=True)
class Theorem:
    """What a theorem promises, and on which conditions."""

    conclusion: str
    hypotheses: tuple[Hypothesis, ...]

    @property
    def status(self) -> Status:
        """That of its weakest hypothesis."""
        found = {hypothesis.status for hypothesis in self.hypotheses}
        return "fails" if "fails" in found else "holds" if found == {"holds"} else "not checkable"

    @property
    def applies(self) -> bool:
        """Whether no hypothesis fails; ``status`` says whether all could be checked."""
        return self.status != "fails"

    def __str__(self) -> str:
        verdicts = {"holds": "applies", "fails": "does not apply", "not checkable": "may apply"}
        lines = [f"{verdicts[self.status]} ({self.conclusion})", *map(str, self.hypotheses)]
        return "\n  ".join(lines)


class Guarantees(Mapping[str, Theorem]):
    """The paper's theorems by name, such as ``"Theorem 3"``. It prints as a report."""

    def __init__(self, theorems: dict[str, Theorem]) -> None:
        self._theorems = theorems

    def __getitem__(self, name: str) -> Theorem:
        return self._theorems[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._theorems)

    def __len__(self) -> int:
        return len(self._theorems)

    def __repr__(self) -> str:
        return "\n".join(f"{name} {theorem}" for name, theorem in self.items())
