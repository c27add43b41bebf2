"""The only module that tells NumPy from CuPy.

Matrices live on the backend's device and are handled through ``Backend.xp``. What the array API
standard lacks (transfers, triangular solves, Householder QR) is a method here.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import array_api_compat
import array_api_compat.numpy
import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from rfsolve.arrays import Array, Host
from rfsolve.errors import ProblemError

_CUPY_ADVICE = (
    "backend='cupy' needs an NVIDIA GPU, its driver and CuPy: run "
    "`pip install 'cupy-cuda12x[ctk]'` (or cupy-cuda13x for CUDA 13), or use backend='numpy'"
)
_RECYCLED_BYTES = 31 << 20
# A square slice costs as much Python as indexing its entries does, if its side is this long.
_SLICE_SIDE = 20


class Rotation(Protocol):
    """The thin orthogonal factor Q of a QR, whose R has ``rank`` rows."""

    def project(self, columns: Array) -> Array:
        """Return ``Q.T @ columns``."""

    def expand(self, columns: Array) -> Array:
        """Return ``Q @ columns``."""


class Backend:
    """Any array API namespace on one device, using only the standard."""

    is_accelerator = False
    cache_entries = 1 << 40
    """How many numbers an elementwise pass should work on at once."""
    single: "Backend | None" = None
    """The same in float32, where that is much faster. It rounds what it is given."""

    def __init__(self, name: str, xp: Any, device: Any = None) -> None:
        self.name, self.xp, self.device, self.dtype = name, xp, device, xp.float64

    @cached_property
    def in_complex(self) -> "Backend":
        """The same, whose new arrays are complex."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), dtype=self.xp.complex128, single=None)
        return twin

    def __repr__(self) -> str:
        return f"<backend {self.name}>"

    def asarray(self, values: Any) -> Array:
        """Put host values on the device."""
        return self.xp.asarray(values, device=self.device)

    def to_host(self, array: Array) -> Host:
        """Fetch a device array."""
        return np.asarray(to_host(array))

    def zeros(self, *shape: int) -> Array:
        """An array of zeros on the device."""
        return self.xp.zeros(shape, dtype=self.dtype, device=self.device)

    def empty(self, *shape: int) -> Array:
        """An array on the device, to be filled."""
        return self.xp.empty(shape, dtype=self.dtype, device=self.device)

    def eye(self, size: int, value: float = 1.0) -> Array:
        """A multiple of the identity matrix on the device."""
        return value * self.xp.eye(size, dtype=self.dtype, device=self.device)

    def rows(self, matrix: Array, index: Array) -> Array:
        """Some rows of a matrix."""
        return self.xp.take(matrix, index, axis=0)

    def place(self, out: Array, index: Array, rows: Array) -> None:
        """Write rows into a matrix of zeros, at distinct indices."""
        sources = np.full(out.shape[0], rows.shape[0])
        sources[self.to_host(index)] = np.arange(rows.shape[0])
        padded = self.xp.concat([rows, self.zeros(1, rows.shape[1])], axis=0)
        out[...] = self.rows(padded, self.asarray(sources))

    def add_rows(self, out: Array, index: Array, rows: Array) -> None:
        """Add to some distinct rows of a matrix."""
        spread = self.zeros(*out.shape)
        self.place(spread, index, rows)
        out += spread

    def add_block(self, out: Array, index: Host, block: Array, lower: bool) -> None:
        """Add a square block to the same distinct rows and columns of a matrix.

        If only its ``lower`` triangle matters, the rest may be left out.
        """
        on_device, wide = self.asarray(index), self.zeros(out.shape[1], block.shape[0])
        self.place(wide, on_device, block.T)
        self.add_rows(out, on_device, wide.T)

    def matmul(self, left: Array, right: Array) -> Array:
        """The product of two matrices."""
        return left @ right

    def solve_upper(self, triangle: Array, columns: Array, transpose: bool = False) -> Array:
        """Solve with an upper triangle, or with its transpose."""
        solved = solve_triangular(to_host(triangle), to_host(columns), trans=int(transpose))
        return self.asarray(solved)

    def qr(self, matrix: Array) -> tuple[Rotation, Array]:
        """Factorise a matrix, which may be overwritten, into Q and R; below R may be anything."""
        q, r = self.xp.linalg.qr(matrix)
        return _ExplicitRotation(q), r

    def qr_below(self, triangle: Array, rows: Array) -> tuple[Rotation, Array]:
        """Factorise an upper triangle stacked on more rows; both may be overwritten."""
        return self.qr(self.xp.concat([triangle, rows], axis=0))

    def analysed(self, values: Host) -> Host:
        """The amplitudes of the waves of real functions, along all axes but the first."""
        axes = tuple(range(1, values.ndim))
        return self.to_host(self.xp.fft.rfftn(self.asarray(values), axes=axes, norm="forward"))

    def synthesised(self, waves: Host, shape: list[int]) -> Host:
        """The inverse of that, on a grid of some shape. The waves may be overwritten."""
        axes = tuple(range(1, waves.ndim))
        values = self.xp.fft.irfftn(self.asarray(waves), s=shape, axes=axes, norm="forward")
        return self.to_host(values)


class _ExplicitRotation:
    def __init__(self, q: Array) -> None:
        self._q = q

    def project(self, columns: Array) -> Array:
        return self._q.T @ columns

    def expand(self, columns: Array) -> Array:
        return self._q @ columns


class _CuPyBackend(Backend):
    is_accelerator = True

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            raise ImportError(f"CuPy is not installed. {_CUPY_ADVICE}") from error
        if not cupy.is_available():
            raise RuntimeError(f"CuPy finds no usable GPU or driver. {_CUPY_ADVICE}")
        import array_api_compat.cupy

        super().__init__("cupy", array_api_compat.cupy)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)

    def solve_upper(self, triangle: Array, columns: Array, transpose: bool = False) -> Array:
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(triangle, columns, trans=int(transpose))

    def place(self, out: Array, index: Array, rows: Array) -> None:
        out[index] = rows

    def add_rows(self, out: Array, index: Array, rows: Array) -> None:
        out[index] += rows

    def add_block(self, out: Array, index: Host, block: Array, lower: bool) -> None:
        on_device = self.asarray(index)
        out[on_device[:, None], on_device] += block


class _NumPyBackend(Backend):
    """Products and factorisations all use SciPy's BLAS.

    NumPy brings a second thread pool, and alternating between the two can cost ten times.
    """

    cache_entries = 1 << 15

    def __init__(self) -> None:
        super().__init__("numpy", array_api_compat.numpy)
        # Once glibc has freed a block this large, it recycles smaller ones instead of mapping
        # fresh pages for each matrix, which measured a third of a solve's time.
        np.empty(_RECYCLED_BYTES, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)

    def asarray(self, values: Any) -> Array:
        return np.asarray(values)

    def to_host(self, array: Array) -> Host:
        return np.asarray(array)

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape, self.dtype)

    def empty(self, *shape: int) -> Array:
        return np.empty(shape, self.dtype)

    def eye(self, size: int, value: float = 1.0) -> Array:
        matrix = self.zeros(size, size)
        matrix.ravel()[:: size + 1] = value
        return matrix

    def rows(self, matrix: Array, index: Array) -> Array:
        return matrix[index]

    def place(self, out: Array, index: Array, rows: Array) -> None:
        out[index] = rows

    def add_rows(self, out: Array, index: Array, rows: Array) -> None:
        out[index] += rows

    def add_block(self, out: Array, index: Host, block: Array, lower: bool) -> None:
        if len(index) > 4 * _SLICE_SIDE:
            ends = [0, *(np.flatnonzero(index[1:] != index[:-1] + 1) + 1).tolist(), len(index)]
            if _SLICE_SIDE * len(ends) < len(index):
                runs = [(slice(a, b), slice(index[a], index[b - 1] + 1)) for a, b in pairwise(ends)]
                for rows, to_rows in runs:
                    for columns, to_columns in runs:
                        if not lower or to_columns.start <= to_rows.start:
                            out[to_rows, to_columns] += block[rows, columns]
                return
        out.ravel()[(index[:, None] * out.shape[1] + index).ravel()] += block.ravel()

    def matmul(self, left: Array, right: Array) -> Array:
        if 0 in left.shape or 0 in right.shape:
            return left @ right
        is_complex = "c" in (left.dtype.kind, right.dtype.kind)
        # BLAS reads column-major, so form the transposed product and copy neither operand.
        a, flip_a = (right, True) if right.flags.f_contiguous else (right.T, False)
        b, flip_b = (left, True) if left.flags.f_contiguous else (left.T, False)
        if not is_complex and right.shape[1] == 1:
            return blas.dgemv(1.0, b, right[:, 0], trans=not flip_b)[:, None]
        if not is_complex and left.shape[0] == 1:
            return blas.dgemv(1.0, a, left[0], trans=flip_a)[None]
        gemm = blas.zgemm if is_complex else blas.dgemm
        product = np.empty((left.shape[0], right.shape[1]), complex if is_complex else float).T
        return gemm(1.0, a, b, c=product, trans_a=flip_a, trans_b=flip_b, overwrite_c=True).T

    def solve_upper(self, triangle: Array, columns: Array, transpose: bool = False) -> Array:
        if columns.shape[1] == 1:
            return blas.dtrsv(triangle, columns[:, 0], trans=transpose)[:, None]
        return blas.dtrsm(1.0, triangle, columns, trans_a=transpose)

    def qr(self, matrix: Array) -> tuple[Rotation, Array]:
        rank = min(matrix.shape)
        packed, factors, _ = lapack.dgeqrt(min(rank, 2 * _panel(rank)), matrix, overwrite_a=True)
        return _Reflectors(packed[:, :rank], factors), packed[:rank]

    def qr_below(self, triangle: Array, rows: Array) -> tuple[Rotation, Array]:
        triangle, reflectors, factors, _ = lapack.dtpqrt(
            0, _panel(rows.shape[1]), triangle, rows, overwrite_a=True, overwrite_b=True
        )
        return _StackedReflectors(reflectors, factors), triangle


class _SingleBackend(_NumPyBackend):
    def __init__(self) -> None:
        super().__init__()
        self.dtype = np.float32

    def asarray(self, values: Any) -> Array:
        values = np.asarray(values)
        return values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values


def _panel(columns: int) -> int:
    """LAPACK's block size: the fastest measured grows from 16 to 48 with the columns."""
    return min(columns, 16 if columns < 300 else 32 if columns < 1200 else 48)


class _Reflectors:
    """Q as LAPACK's geqrt leaves it."""

    def __init__(self, reflectors: Host, factors: Host) -> None:
        self._packed = reflectors, factors
        self._rows, self._rank = reflectors.shape

    def project(self, columns: Array) -> Array:
        return lapack.dgemqrt(*self._packed, columns, trans="T")[0][: self._rank]

    def expand(self, columns: Array) -> Array:
        padded = np.zeros((self._rows, columns.shape[1]), order="F")
        padded[: self._rank] = columns
        return lapack.dgemqrt(*self._packed, padded, overwrite_c=True)[0]


class _StackedReflectors:
    """Q as LAPACK's tpqrt leaves it."""

    def __init__(self, reflectors: Host, factors: Host) -> None:
        self._packed = reflectors, factors
        self._rows, self._rank = reflectors.shape

    def project(self, columns: Array) -> Array:
        top, bottom = columns[: self._rank], columns[self._rank :]
        return lapack.dtpmqrt(0, *self._packed, top, bottom, trans="T")[0]

    def expand(self, columns: Array) -> Array:
        bottom = np.zeros((self._rows, columns.shape[1]), order="F")
        return np.concatenate(lapack.dtpmqrt(0, *self._packed, columns, bottom)[:2])


NUMPY: Backend = _NumPyBackend()
NUMPY.single = _SingleBackend()


def get_backend(backend: str | Backend) -> Backend:
    """The backend that a ``backend=`` argument names."""
    if isinstance(backend, Backend):
        return backend
    if backend == "numpy":
        return NUMPY
    if backend == "cupy":
        return _CuPyBackend()
    raise ProblemError(f"backend must be 'numpy' or 'cupy', not {backend!r}")


def backend_of(*values: Any) -> Backend:
    """The backend of the first device array among the values; NumPy if there is none."""
    for value in values:
        if array_api_compat.is_cupy_array(value):
            return _CuPyBackend()
        if _on_device(value):
            xp = array_api_compat.array_namespace(value)
            return Backend(xp.__name__, xp, value.device)
    return NUMPY


def to_host(value: Any) -> Any:
    """Fetch a device array; leave anything else as it is."""
    if array_api_compat.is_cupy_array(value):
        return value.get()
    # A copy, since older NumPy makes the array read-only.
    return np.from_dlpack(value, device="cpu").copy() if _on_device(value) else value


def _on_device(value: Any) -> bool:
    return hasattr(value, "__array_namespace__") and not isinstance(value, np.ndarray | np.generic)
