"""The container: a ZIP of one JSON document and two flat arrays, which ``np.load`` also opens."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rfsolve import __version__, limits
from rfsolve.arrays import Host
from rfsolve.errors import FormatError
from rfsolve.files import replacing

FORMAT = 3
"""The newest format that this release reads, and the one that it writes."""

POOLS = {"reals": np.dtype("<f8"), "integers": np.dtype("<i8")}
_DOCUMENT = "rfsolve.json"


class Contents(NamedTuple):
    """Plain data: records, and the flat arrays that they take slices of."""

    records: list[dict[str, Any]]
    pools: dict[str, Host]
    is_as_saved: bool = False
    """Whether a digest shows it. Early files have none."""


def write(path: Path, contents: Contents) -> None:
    """Write atomically, and nothing that ``read`` would refuse."""
    document = {"format": FORMAT, "written_by": __version__, "records": contents.records}
    document["digest"] = _digest(document, contents.pools)
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    limits.RECORD_BYTES.require(len(text))
    with replacing(path) as draft, zipfile.ZipFile(draft, "x") as archive:
        archive.writestr(_DOCUMENT, text, zipfile.ZIP_DEFLATED)
        for name, pool in contents.pools.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, pool, (1, 0), allow_pickle=False)
        _require_small(archive)


def read(path: Path) -> Contents:
    """Read a file of any format up to ``FORMAT``, unless its checksums or its digest fail."""
    with path.open("rb") as file:
        limits.FILE_BYTES.require(path.stat().st_size)
        if not zipfile.is_zipfile(file):
            file.seek(0)
            cut_short = _DOCUMENT.encode() in file.read(64)
            raise FormatError(f"{path} is truncated") if cut_short else _foreign(path)
        with zipfile.ZipFile(file) as archive:
            if _DOCUMENT not in archive.namelist():
                raise _foreign(path)
            _require_small(archive)
            document = json.loads(_unpacked(archive, _DOCUMENT))
            if document["format"] > FORMAT:
                raise FormatError(
                    f"{path} has format {document['format']}, from a newer rfsolve; this is "
                    f"version {__version__}, which reads up to format {FORMAT}: upgrade it"
                )
            pools = {name: _pool(archive, name) for name in POOLS}
    if has_digest := "digest" in document:
        if document.pop("digest") != _digest(document, pools):
            raise ValueError("it has changed since it was saved")
    elif not np.isfinite(pools["reals"]).all():
        raise ValueError("it holds NaN or infinity")
    if type(document["format"]) is not int or document["format"] < 1:
        raise ValueError("it has no format")
    return Contents(document["records"], pools, has_digest)


def _digest(document: dict[str, Any], pools: dict[str, Host]) -> str:
    """Unlike a ZIP's checksums, it is not renewed by the program that edits a member."""
    digest = hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())
    for name, dtype in POOLS.items():
        digest.update(np.ascontiguousarray(pools[name], dtype).data)
    return digest.hexdigest()


def _foreign(path: Path) -> FormatError:
    return FormatError(f"{path} is not a file that solution.save wrote")


def _require_small(archive: zipfile.ZipFile) -> None:
    limits.FILE_BYTES.require(sum(member.file_size for member in archive.infolist()))
    limits.RECORD_BYTES.require(archive.getinfo(_DOCUMENT).file_size)


def _unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed in an unknown way")
    if entry.header_offset < 0:
        raise ValueError(f"{name} starts before the file does")
    with archive.open(entry) as member:
        # Without a size, zipfile inflates all that there is before it compares with the index.
        return member.read(entry.file_size + 1)


def _pool(archive: zipfile.ZipFile, name: str) -> Host:
    """The array of a member, without allocating what its header merely claims."""
    data = _unpacked(archive, f"{name}.npy")
    header = io.BytesIO(data)
    np.lib.format.read_magic(header)
    (count,), _, dtype = np.lib.format.read_array_header_1_0(header)
    if dtype != POOLS[name]:
        raise ValueError(f"{name} holds {dtype}")
    return np.frombuffer(data, dtype, count, header.tell()).astype(dtype.type, copy=False)
