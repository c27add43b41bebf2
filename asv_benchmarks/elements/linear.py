"""Diffusion and elasticity. Each method returns its space, and a function that solves in it."""

from dataclasses import replace

import ngsolve as ng
import numpy as np
from benchmarks.descriptions import Fixed, Flux

from . import meshes


def steady(problem, order, layers):
    space = _space(problem, order, layers)

    def solve():
        v, field = space.TestFunction(), ng.GridFunction(space)
        matrix, load, given = _operator(problem, space, condense=True), ng.LinearForm(space), {}
        for k, material in enumerate(problem.materials):
            load += _affine(v, material.source) * v * ng.dx(f"region{k}")
        for k, condition in enumerate(problem.conditions):
            if isinstance(condition, Fixed):
                given[f"side{k}"] = _affine(v, condition.value, condition.slope)
            else:
                load += _affine(v, condition.load) * v * ng.ds(f"side{k}")
        if given:
            held = space.mesh.Boundaries(meshes.fixed(problem.conditions))
            field.Set(space.mesh.BoundaryCF(given), definedon=held)
        method = "umfpack" if problem.velocity else "sparsecholesky"
        inverse = matrix.mat.Inverse(space.FreeDofs(coupling=True), method)
        residual = load.Assemble().vec
        residual.data += matrix.harmonic_extension_trans * residual
        field.vec.data += inverse * (residual - matrix.mat * field.vec).Evaluate()
        field.vec.data += matrix.harmonic_extension * field.vec
        field.vec.data += matrix.inner_solve * residual
        return {problem.name: field}

    return space, solve


def modes(problem, order, layers):
    space = _space(problem, order, layers)

    def solve():
        u, v = space.TnT()
        stiffness = _operator(problem, space, condense=False).mat
        mass = ng.BilinearForm(u * v * ng.dx, symmetric=True).Assemble().mat
        inverse = stiffness.Inverse(space.FreeDofs(), "sparsecholesky")
        _, vectors = ng.solvers.PINVIT(
            stiffness, mass, inverse, num=problem.count + 3, maxit=15, printrates=False
        )
        fields = {k: ng.GridFunction(space) for k in range(problem.count)}
        for k, field in fields.items():
            field.vec.data = vectors[k]
        return fields

    return space, solve


def _space(problem, order, layers):
    regions = [material.shape for material in problem.materials]
    mesh = meshes.mesh(problem.body, problem.size, problem.conditions, regions, order, layers)
    family = ng.H1 if problem.lame is None else ng.VectorH1
    return family(
        mesh, order=order, definedon="region.*", dirichlet=meshes.fixed(problem.conditions)
    )


def _affine(like, value, slope=None):
    """value + slope · x, with as many components as a function."""
    parts = np.broadcast_to(value, like.dim).tolist()
    for k, row in enumerate(np.reshape(slope or (), (like.dim, -1)).tolist()):
        parts[k] += sum(a * x for a, x in zip(row, (ng.x, ng.y, ng.z), strict=False))
    return ng.CF(tuple(parts))


def _operator(problem, space, condense):
    (u, v), mesh = space.TnT(), space.mesh
    stiffness = mesh.MaterialCF(
        {f"region{k}": material.stiffness for k, material in enumerate(problem.materials)}
    )
    flux = ng.grad(u)
    if problem.lame is not None:
        flux = 2 * ng.Sym(flux) + problem.lame * ng.Trace(flux) * ng.Id(mesh.dim)
    form = ng.BilinearForm(space, symmetric=not problem.velocity, condense=condense)
    form += (stiffness * ng.InnerProduct(flux, ng.grad(v))).Compile() * ng.dx
    if problem.reaction:
        form += problem.reaction * u * v * ng.dx
    if problem.velocity:
        form += ng.CF(problem.velocity) * ng.grad(u) * v * ng.dx
    for k, condition in enumerate(problem.conditions):
        if isinstance(condition, Flux) and condition.transfer:
            form += condition.transfer * u * v * ng.ds(f"side{k}")
    return form.Assemble()


def warming(problem, capacity, first, times, points, order=4, layers=2, vectors=60):
    """By time and point, from a uniform value, with conditions on fluxes alone.

    What separates it from the steady state decays in a rational Krylov space, exactly in time.
    """
    space, solve = steady(problem, order, layers)
    (u, v), field, located = space.TnT(), ng.GridFunction(space), space.mesh(*points.T)
    last, shift = solve()[problem.name], 20 / times.max()
    mass = ng.BilinearForm(capacity * u * v * ng.dx, symmetric=True).Assemble().mat
    shifted = replace(problem, reaction=problem.reaction + shift * capacity)
    inverse = _operator(shifted, space, False).mat.Inverse(space.FreeDofs(), "sparsecholesky")
    field.Set(first - last)
    size, basis, values = np.sqrt(field.vec.InnerProduct(mass * field.vec)), [], []
    for _ in range(vectors):
        for own in 2 * basis:
            field.vec.data -= own.InnerProduct(mass * field.vec) * own
        field.vec.data /= np.sqrt(field.vec.InnerProduct(mass * field.vec))
        basis.append((1.0 * field.vec).Evaluate())
        values.append(field(located).ravel())
        field.vec.data = inverse * (mass * basis[-1]).Evaluate()
    loads = np.array([(mass * own).Evaluate().FV().NumPy().copy() for own in basis])
    images = [(inverse * (mass * own).Evaluate()).Evaluate().FV().NumPy().copy() for own in basis]
    inverse_rates, modes = np.linalg.eigh(loads @ np.transpose(images))
    amplitudes = np.exp(-np.outer(times, 1 / inverse_rates - shift)) * size * modes[0]
    return last(located).ravel() + amplitudes @ modes.T @ values
