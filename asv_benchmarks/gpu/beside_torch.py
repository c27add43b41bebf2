"""One dense least-squares step in rfsolve and in PyTorch, on the same features and points."""

import time

import numpy as np
import torch
from benchmarks import dense

from rfsolve.discrete.collocation.blocks import DAMPING
from rfsolve.linalg.dense import DampedQR


def seconds(work):
    """The better of two runs of something that ends on the host; the first may compile kernels."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def _assembler(system, device):
    """A function that builds the damped matrix of unit rows, and its target, in PyTorch."""
    state = system.linearise(np.zeros((len(system.plan.jets), len(system.points))))
    (basis,), window = system.elements[0].bases.values(), system.form.window
    half, features = (window.upper - window.lower) / 2, basis.features
    points = system.points[system.row_points] - window.lower - half
    host = points, features.weights / half, features.biases, state.coefficients, -state.residuals
    orders = np.array([len(jet.axes) for jet in system.plan.jets])

    def assemble():
        x, w, b, factors, target = (torch.as_tensor(array, device=device) for array in host)
        powers = torch.stack([w[:, list(jet.axes)].prod(1) for jet in system.plan.jets])
        factors = factors.T * torch.as_tensor((-1.0) ** (orders // 2), device=device)
        arguments, odd = torch.addmm(b, x, w.T), torch.as_tensor(orders % 2 == 1, device=device)
        matrix = (factors[:, ~odd] @ powers[~odd]).mul_(arguments.sin())
        matrix.addcmul_(factors[:, odd] @ powers[odd], arguments.cos_())
        norms = matrix.norm(dim=1, keepdim=True)
        damping = DAMPING * torch.eye(len(b), dtype=b.dtype, device=device)
        return torch.cat([matrix / norms, damping]), torch.cat(
            [target[:, None] / norms, 0 * b[:, None]]
        )

    return assemble


def compare(degree, backend, device):
    """The features, and pairs of rfsolve's and PyTorch's seconds: the step alone, and all of it."""
    system = dense.one_cell(degree, backend)
    assemble, rows, size = (
        _assembler(system, device),
        len(system.row_points),
        system.elements[0].size,
    )
    matrix, target = assemble()
    own_matrix, own_target = (
        backend.asarray(array[:rows].cpu().numpy()) for array in (matrix, target)
    )

    def with_torch(matrix, target):
        return torch.linalg.lstsq(matrix, target, driver="gels").solution.cpu()

    def with_rfsolve():
        blocks = [backend.xp.asarray(own_matrix, copy=True)]
        return backend.to_host(DampedQR(blocks, size, DAMPING, backend).solve(own_target))

    for solution in (with_torch(matrix, target), torch.from_numpy(with_rfsolve())):
        if (matrix @ solution.to(device) - target).norm() > 1e-7 * target.norm():
            raise RuntimeError("a step does not solve the problem, so its time means nothing")
    alone = seconds(with_rfsolve), seconds(lambda: with_torch(matrix, target))
    whole = (
        seconds(lambda: dense.step(dense.one_cell(degree, backend))),
        seconds(lambda: with_torch(*assemble())),
    )
    return size, alone, whole
