"""Diffusion and elasticity. Each method returns its space, and a function that solves in it."""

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
