"""Writing a file whole or not at all."""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from rfsolve.errors import ProblemError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A user's path, with ``~`` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise ProblemError(f"expected a file's path, as a str or a Path, not {path!r}")
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to, which takes the path's place only if nothing goes wrong."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "there is no such folder", str(path.parent))
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "a folder or a device is in the way", str(path))
    # In the same folder, since a rename is atomic only within one file system.
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
