"""What a person sees: progress, the log, summaries and mathematics."""

import io
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import samples
from matplotlib.mathtext import MathTextParser
from samples import solved

import rfsolve as rf
from rfsolve import progress

PLANE = rf.Box((0, 0), (1, 1))
x, y = PLANE.coords
u, psi, v = rf.Field("u", PLANE), rf.Field("psi", PLANE, dtype=complex), rf.Field("v", PLANE, 2)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(stream, work, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream)
    work()
    return stream.getvalue()


def solve(**options):
    return rf.solve(samples.oscillator().problem, **options)


def train(**options):
    loss = rf.Loss(samples.plate().problem, rf.RandomFeatures(5), interior=20)
    return rf.train(loss, rf.Adam(), steps=3, **options)


@pytest.mark.parametrize("work", [solve, train])
def test_progress_is_for_a_person_who_is_watching(work, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.0)
    assert work.__name__ in shown(Terminal(), work, monkeypatch)
    assert work.__name__ in shown(io.StringIO(), lambda: work(progress=True), monkeypatch)
    assert not shown(io.StringIO(), work, monkeypatch)
    assert not shown(Terminal(), lambda: work(progress=False), monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        assert not shown(Terminal(), lambda: pool.submit(work).result(), monkeypatch)


def test_short_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e6)
    assert not shown(Terminal(), solve, monkeypatch)


def test_the_line_says_how_far_the_work_is():
    with progress.showing("solve", True):
        progress.report("7 cells", done=0.25)
        line = str(progress._line.get())
    assert line.startswith("solve:  25%")
    assert line.endswith("7 cells")


def test_without_tqdm(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert not shown(Terminal(), solve, monkeypatch)
    with pytest.raises(ImportError, match="pip install tqdm"):
        solve(progress=True)


def test_details_go_to_the_logger(caplog):
    with caplog.at_level(logging.DEBUG, "rfsolve"):
        solve(), train()
    assert "t = 0, a step of" in caplog.text
    assert "step 3, loss" in caplog.text


def test_summaries():
    (problem, _), solution = solved(samples.flow)
    assert "p == 1.5*x**2 on at([0.5, 0.5])" in repr(problem)
    assert repr(solution).startswith(f"<Solution for v, k = {solution['k']:.8g}, p on Box(")


@pytest.mark.parametrize(
    ("thing", "text", "latex"),
    [
        (-rf.laplacian(u) == 1, "-laplacian(u) == 1", r"-\Delta u = 1"),
        (1j * rf.dn(psi), "1j*dn(psi)", r"\mathrm{i} \, \partial_n {\psi}"),
        (u.diff(x, 2) + u.diff(x, y), "u_xx + u_xy", "u_{xx} + u_{xy}"),
        (u.diff(x, 2) + v[1].diff(y, 2), "u_xx + v[1]_yy", "u_{xx} + v_{1,yy}"),
        (x - (y - u), "x - (y - u)", r"x - \left(y - u\right)"),
        (x * -u * 2, "x*-u*2", r"x \, \left(-u\right) \cdot 2"),
        ((x / y) ** 2, "(x/y)**2", r"{\left(\frac{x}{y}\right)}^{2}"),
        (1e-7**x, "1e-07**x", r"{\left(1 \cdot 10^{-7}\right)}^{x}"),
        (np.sqrt(np.pi * x) >= 1, "sqrt(pi*x) >= 1", r"\sqrt{{\pi} \, x} \ge 1"),
    ],
)
def test_text_and_mathematics(thing, text, latex):
    assert (repr(thing), thing.latex()) == (text, latex)
    MathTextParser("path").parse(f"${latex}$".replace(r"\ge", r"\geq"))


def test_a_problem_renders_with_its_names_as_text():
    w = rf.Field(r"\input{a}_$<b>", PLANE)
    problem = rf.Problem(rf.where(x > 0, w, 2 * w) == 1, rf.on(PLANE.face(x=0), w == 0))
    latex = problem._repr_latex_()
    assert r"\mathrm{\backslash{}input\{a\}\_\$\lt{}b\gt{}} = 0 & \mathrm{on\ face(x=0)}" in latex
    assert r"\begin{cases}" in latex


def test_a_long_sum_renders_short_and_balanced():
    latex = sum(np.sin(k * x) / k for k in range(1, 2000)).latex()
    assert len(latex) < 1200
    assert (latex.count("{"), latex.count(r"\left")) == (latex.count("}"), latex.count(r"\right"))
