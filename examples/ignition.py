"""A reacting cylinder, -Δu = λ exp(u), followed past its ignition point by a constraint.

No solution exists above λ = 2, and two do below. So λ is unknown, and the heat content is given.
It is compared with Liouville's closed form.
"""

import numpy as np

import rfsolve as rf

disk = rf.Ball((0, 0), 1)
u, rate = rf.Field("u", disk), rf.Parameter("rate")

solution, error, bound = None, 0.0, 1e-7
for b in 0.3, 1.0, 3.0:
    # The closed form is u = 2 log((1 + b) / (1 + b r²)).
    content, exact = 2 * np.pi * (1 - np.log1p(b) / b), 8 * b / (1 + b) ** 2
    problem = rf.Problem(
        -rf.laplacian(u) == rate * np.exp(u),
        rf.on(disk.boundary, u == 0),
        rf.integral(u) == content,
    )
    solution = rf.solve(problem, tol=1e-7, guess=solution)
    error = max(error, abs(solution[rate] / exact - 1))
    print(f"content {content:.3f}: λ = {solution[rate]:.7f}, peak {solution(x=0, y=0):.7f}")

print(f"error of λ against the closed form: {error:.1e}")
