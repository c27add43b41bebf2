"""The implicit step, against NumPy's dense least squares."""

import numpy as np
import pytest

from rfsolve.linalg.dense import DampedQR
from rfsolve.linalg.tree import Block, Elimination, Link

DAMPING = 0.05


def damped_lstsq(matrix, target, anchor):
    stacked = np.vstack([matrix, DAMPING * np.eye(len(anchor))])
    return np.linalg.lstsq(stacked, np.r_[target, DAMPING * anchor])[0]


@pytest.mark.parametrize("rows", [5, 90])
def test_row_blocks_give_the_dense_step(backend, rows):
    rng = np.random.default_rng(0)
    matrix, target, anchor = rng.normal(size=(rows, 20)), rng.normal(size=rows), rng.normal(size=20)
    blocks = [backend.asarray(block.copy()) for block in np.array_split(matrix, 3)]
    factors, misfit = DampedQR(blocks, 20, DAMPING, backend), target - matrix @ anchor
    for _ in range(2):  # The factors must survive a step.
        found = anchor + backend.to_host(factors.solve(backend.asarray(misfit[:, None])))[:, 0]
        np.testing.assert_allclose(found, damped_lstsq(matrix, target, anchor), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_tree_gives_the_dense_step(backend, seed):
    rng, count, size = np.random.default_rng(seed), 6, 8
    members = [rng.choice(count, n, replace=False) for n in (1, 2, 2, 2, 2, 2, 2, 3)]
    links = {Link(int(rng.integers(1, 5)), len(own)): own for own in members}
    probe = Link(2, 0)
    dense = {link: np.zeros((link.size, count, size)) for link in [*links, probe]}
    for link, rows in dense.items():
        own = links.get(link, np.arange(count))
        rows[:, own] = rng.normal(size=(link.size, len(own), size))
    matrices, targets = rng.normal(size=(count, 6, size)), rng.normal(size=(count, 6, 1))

    def block(i):
        own = [link for link in dense if dense[link][:, i].any()]
        coupling = backend.asarray(np.vstack([dense[link][:, i] for link in own]).T)
        return Block(
            DampedQR([backend.asarray(matrices[i])], size, DAMPING, backend, rng.permutation(size)),
            own,
            coupling,
        )

    blocks = [block(i) for i in range(count)]
    earlier = Elimination(blocks, []).merges
    matrices[0] += 1
    blocks[0] = block(0)
    tree = Elimination(blocks, earlier)

    own_rows = np.einsum("irk,ij->irjk", matrices, np.eye(count)).reshape(-1, count * size)
    whole = np.vstack([own_rows, *(dense[link].reshape(link.size, -1) for link in links)])
    demands = {link: rng.normal(size=(link.size, 1)) for link in links}
    target = np.r_[targets.ravel(), np.vstack(list(demands.values()))[:, 0]]
    demands = {link: backend.asarray(rows) for link, rows in demands.items()}
    found = [backend.to_host(c) for c in tree.solve([*map(backend.asarray, targets)], demands)[0]]
    expected = damped_lstsq(whole, target, np.zeros(count * size))
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-10)

    observed = dense[probe].reshape(2, -1)
    covariance = np.linalg.inv(whole.T @ whole + DAMPING**2 * np.eye(count * size))
    influence = sum((backend.to_host(part) ** 2).sum(axis=0) for part in tree.influence().values())
    np.testing.assert_allclose(influence, np.diag(observed @ covariance @ observed.T), rtol=1e-9)
