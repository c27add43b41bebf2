"""Choosing, among the fluxes that have one divergence, the one that the conditions give.

An expanded operator such as ``μ Δu + (λ + μ) grad(div u)`` does not say which flux is the stress.
Any ``W[i, j, a, b] ∂u_j/∂x_b`` with constant W, antisymmetric in a and b, can be added to it.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from rfsolve.arrays import UNDERFLOW
from rfsolve.discrete.galerkin.boundary import FAINT, Boundary, boundaries, conditions_on
from rfsolve.discrete.galerkin.form import Form
from rfsolve.discrete.galerkin.space import Space
from rfsolve.problem.fluxes import Law
from rfsolve.symbolic import nodes

# What is left of the conditions' tangential derivatives, for a flux that matches them.
_MATCHED = 1e-9


def matched(space: Space) -> Space | None:
    """The space of a form that suits the conditions; None if they do not close any."""
    if conditions_on(space) is None:
        return None
    trials = np.random.default_rng(0).uniform(0.01, 0.1, (len(space.form.inputs), 1, 1, 1))
    parts = list(boundaries(space))
    if not all(part.fixes_traces(list(trials)) for part in parts):
        return None
    form = _with_stated_flux(space.form, parts)
    return space if form is space.form else Space(form, space.traces)


def _with_stated_flux(form: Form, parts: list[Boundary]) -> Form:
    """The form with a flux that leaves no tangential derivative in a condition, if one does."""
    d, traced = form.dimension, form.traced
    gradients = (
        slope for (row, k), slope in form.interior.slopes.items() if row % (d + 1) and k % (d + 1)
    )
    if any(slope.op != "constant" for slope in gradients):
        return form
    pairs = list(itertools.combinations(range(d), 2))
    turns = np.array([np.outer(*np.eye(d)[list(pair)]) for pair in pairs]).reshape(-1, d, d)
    rest = form.at_rest()
    designs, targets = [], []
    for part in parts if pairs else ():
        tangent, normals = part.linearise(rest, np.full(traced, FAINT)), part.rim.site.normals
        if tangent.gain is None or normals is None:
            continue
        left = np.zeros((len(normals), normals.shape[2], traced, traced, d))
        for row, k, slope in part.leftovers(tangent):
            field, order = divmod(k, d + 1)
            if order and field < traced:
                left[:, :, row, field, order - 1] = slope[:, 0]
        design = np.einsum(
            "fciq,wab,faq->fqcbiw", tangent.gain[:, :, :traced], turns - turns.mT, normals
        )
        scales = np.abs(tangent.gain).max(axis=(0, 2, 3)) + UNDERFLOW
        designs.append((design / scales[:, None, None, None]).reshape(-1, traced * len(pairs)))
        targets.append((left.swapaxes(3, 4) / scales[:, None, None]).reshape(-1, traced))
    if not designs or not (target := np.vstack(targets)).any() or not np.isfinite(target).all():
        return form
    design = np.vstack(designs)
    amounts = np.linalg.lstsq(design, target)[0]
    if np.abs(design @ amounts - target).max() > _MATCHED * np.abs(target).max():
        return form
    amounts *= np.abs(amounts) > _MATCHED * np.abs(amounts).max()
    extra = np.einsum(
        "iwj,wab->iajb", amounts.reshape(traced, len(pairs), traced), turns - turns.mT
    )
    fluxes = [list(law.flux) for law in form.laws]
    for i, a, j, b in np.argwhere(extra).tolist():
        fluxes[i][a] += extra[i, a, j, b] * nodes.jet(form.fields[j], (b,))
    return replace(
        form, laws=[Law(law.source, own) for law, own in zip(form.laws, fluxes, strict=True)]
    )
