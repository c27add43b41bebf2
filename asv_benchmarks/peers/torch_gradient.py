"""One loss and gradient of the paper's 4 x 100 network on Allen-Cahn: rfsolve beside PyTorch.

Both use float64, the same weights, the same 256 + 32 points and the same number of threads, and
their results are compared. PyTorch takes its input derivatives by nested autograd, with its data
computed beforehand. It is not a dependency: install it in an environment of its own, then run

    OPENBLAS_NUM_THREADS=1 python asv_benchmarks/peers/torch_gradient.py
"""

import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import rfsolve as rf
from rfsolve.backend import to_host

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "paper"))
from equations import allen_cahn

WIDTHS, ROUNDS, CALLS = (100, 100, 100, 100), 15, 20


def with_torch(case, loss, device="cpu"):
    """The same function of theta, returning the loss and its gradient."""
    inside, edge = loss.points
    tensor = partial(torch.tensor, device=device)
    x, x_edge = tensor(inside, requires_grad=True), tensor(edge)
    source = loss.solution(loss.theta0)[case.problem.items[0].rhs](inside)
    source, target = tensor(source), tensor(case.exact(edge))
    layers = []
    for inputs, units in zip((3, *WIDTHS), WIDTHS, strict=False):
        layers += [torch.nn.Linear(inputs, units), torch.nn.Tanh()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(WIDTHS[-1], 1, bias=False))
    network.to(device, torch.float64)
    parameters = list(network.parameters())

    def slopes(values):
        return torch.autograd.grad(values.sum(), x, create_graph=True)[0]

    def evaluate(theta):
        torch.nn.utils.vector_to_parameters(torch.from_numpy(theta).to(device), parameters)
        u = network(x)[:, 0]
        first = slopes(u)
        laplacian = slopes(first[:, 1])[:, 1] + slopes(first[:, 2])[:, 2]
        residual = first[:, 0] - 0.1**2 * laplacian + u**3 - u - source
        value = (residual**2).mean() / 2 + ((network(x_edge)[:, 0] - target) ** 2).mean() / 2
        gradient = torch.cat([part.ravel() for part in torch.autograd.grad(value, parameters)])
        return value.item(), gradient.cpu().numpy()

    return evaluate


def compare(backend="numpy", device="cpu"):
    """The median seconds of rfsolve and of PyTorch. Both take and return host arrays."""
    case, model = allen_cahn(), rf.Network(WIDTHS, init="xavier", outer_init="xavier")
    loss = rf.Loss(case.problem, model, interior=256, boundary=32, backend=backend)
    peers = {
        "rfsolve": lambda theta: (loss(theta), to_host(loss.gradient(theta))),
        "PyTorch": with_torch(case, loss, device),
    }
    # New parameters at every call, so that nothing can be remembered.
    theta0 = to_host(loss.theta0)
    thetas = theta0 + 0.01 * np.random.default_rng(0).normal(size=(CALLS, theta0.size))
    for ours, theirs in zip(*(evaluate(thetas[-1]) for evaluate in peers.values()), strict=True):
        assert np.linalg.norm(ours - theirs) < 1e-12 * np.linalg.norm(theirs)
    seconds = {name: [] for name in peers}
    for _ in range(ROUNDS):
        for name, evaluate in peers.items():
            time.sleep(0.2)  # The other library's threads spin for a while after their last task.
            start = time.perf_counter()
            for theta in thetas:
                evaluate(theta)
            seconds[name].append((time.perf_counter() - start) / CALLS)
    return [statistics.median(times) for times in seconds.values()]


if __name__ == "__main__":
    threads = int(os.environ.get("OPENBLAS_NUM_THREADS", os.cpu_count()))
    torch.set_num_threads(threads)
    ours, theirs = compare()
    print(f"rfsolve: {1e3 * ours:.2f} ms\nPyTorch {torch.__version__}: {1e3 * theirs:.2f} ms")
    print(f"rfsolve is {theirs / ours:.2f} times as fast, on {threads} thread(s)")
