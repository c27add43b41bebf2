"""Steady flows in Taylor-Hood elements. Each method returns a space and a function that solves."""

import ngsolve as ng
import numpy as np
from benchmarks.descriptions import Fixed, Flux, Plane, Side

from . import meshes


def channel(problem, order, layers):
    (start, _), (end, _) = problem.body.bounds
    conditions = Fixed(Side(Plane(0, start))), Flux(Side(Plane(0, end))), Fixed(Side())
    mesh = meshes.mesh(problem.body, problem.size, conditions, [None], order, layers)
    velocities = ng.VectorH1(mesh, order=order, dirichlet=meshes.fixed(conditions))
    space = velocities * ng.H1(mesh, order=order - 1)

    def solve():
        state, (low, high) = ng.GridFunction(space), problem.inlet
        v, p = state.components
        inflow = 6 * problem.mean_speed * (ng.y - low) * (high - ng.y) / (high - low) ** 2
        v.Set((inflow, 0), definedon=mesh.Boundaries("side0"))
        _newton(
            _navier_stokes(*space.TrialFunction(), *space.TestFunction(), problem.viscosity), state
        )
        return {"v": v, "p": p}

    return space, solve


def cavity(problem, order, layers):
    """Cubic elements raise the Rayleigh number from rest, and higher orders start from them."""
    conditions = Fixed(Side(Plane(0, 0))), Fixed(Side(Plane(0, 1))), Flux(Side())
    mesh = meshes.mesh(problem.body, problem.size, conditions, [None], order, layers=1)
    space = (
        ng.VectorH1(mesh, order=order, dirichlet=".*")
        * ng.H1(mesh, order=order - 1)
        * ng.H1(mesh, order=order, dirichlet=meshes.fixed(conditions))
    )
    space.FreeDofs(coupling=True)[space.Range(1).start] = False  # pins the pressure

    def solve():
        (v, p, T), (w, q, S) = space.TnT()
        state, rayleigh = ng.GridFunction(space), ng.Parameter(0)
        flow = _navier_stokes(v, p, w, q, problem.prandtl) - rayleigh * problem.prandtl * T * w[1]
        heat = ng.grad(T) * ng.grad(S) + v * ng.grad(T) * S
        v, p, T = state.components
        from_rest = order <= 3
        if from_rest:
            T.Set(0.5 - ng.x)
        else:
            _, coarse = cavity(problem, 3, layers)
            for field, start in zip(state.components, coarse().values(), strict=True):
                field.Set(start)
        for value in np.geomspace(1e4, problem.rayleigh, 5) if from_rest else [problem.rayleigh]:
            rayleigh.Set(value)
            _newton(flow + heat, state)
        return {"v": v, "p": p - ng.Integrate(p, mesh, order=order), "T": T}

    return space, solve


def _navier_stokes(v, p, w, q, viscosity):
    friction = viscosity * ng.InnerProduct(ng.grad(v), ng.grad(w))
    return friction + ng.grad(v) * v * w - p * ng.div(w) - q * ng.div(v)


def _newton(density, state):
    form, residual = ng.BilinearForm(state.space, condense=True), state.vec.CreateVector()
    form += density.Compile() * ng.dx(bonus_intorder=4)
    for _ in range(20):
        form.Apply(state.vec, residual)
        form.AssembleLinearization(state.vec)
        inverse = form.mat.Inverse(state.space.FreeDofs(coupling=True), "umfpack")
        residual.data += form.harmonic_extension_trans * residual
        step = (inverse * residual).Evaluate()
        step.data += form.harmonic_extension * step
        step.data += form.inner_solve * residual
        state.vec.data -= step
        if step.Norm() < 1e-6 * state.vec.Norm():
            return
    raise RuntimeError("Newton's method did not converge")
