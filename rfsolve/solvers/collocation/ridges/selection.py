"""The terms and the learned directions in use, and how each fit changes them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import scipy.linalg

from rfsolve.adapt.collocation.estimate import Fit
from rfsolve.arrays import EPSILON
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.models.features import Features
from rfsolve.solvers.collocation.ridges import growth, terms
from rfsolve.solvers.collocation.ridges.cloud import Cloud
from rfsolve.solvers.collocation.ridges.defects import Defect
from rfsolve.solvers.collocation.ridges.directions import GRADIENT_POINTS, standing_out
from rfsolve.solvers.collocation.ridges.terms import Term
from rfsolve.solvers.collocation.ridges.turning import Turning
from rfsolve.symbolic.nodes import Axes

# Enough for every pair of 100 axes. A step then takes about 1e12 operations.
MOST_TERMS = 6000
_MOST_DEGREE = 60
# So few terms cost less than the rest of a round does.
_FEW_TERMS, _FEW_PER_AXIS = 300, 6
# Likely terms are tried unscreened if they are no more than this many times the present ones.
_LIKELY_ROOM = 4
# The most products that are tried along axes that seem to interact.
_MOST_SEEDS = 900
# Terms along single axes in the first round, and their highest degree.
_FIRST_SINGLES, _FIRST_SINGLE_DEGREE = 600, 8
# After a poor round, the degree along each single direction rises by this even number.
_LEAP = 6
# The first total degree along learned directions and time, by their number; 4 for more.
_FIRST_DEGREES = {1: 12, 2: 10, 3: 6}


class Selection:
    """Directions are numbered as the columns of points are, and then as the rows of ``frame``."""

    def __init__(self, cloud: Cloud, may_learn: bool) -> None:
        self._cloud, self._may_learn = cloud, may_learn
        self._size, self._first = len(cloud.form.extent.axes), int(cloud.form.extent.has_time)
        self.frame = np.empty((0, self._size))
        self._base = {term for i in range(self._size) for term in terms.dense([i], 2, 2)}
        """Never pruned: their neighbours are the pairs, which no single term betrays."""
        top = int(np.clip(_FIRST_SINGLES // self._size, 2, _FIRST_SINGLE_DEGREE))
        self.terms = {term for i in range(self._size) for term in terms.dense([i], top, top)}
        self._live: dict[Term, float] = {}
        """The significant terms of the last fit, and their relative amplitudes."""
        self._shared: set[Term] = set()
        """Terms along axes and ridges overlap, so some are insignificant singly, yet large."""
        self._turning: Turning | None = None
        self.is_turning = False
        """Whether the features last chosen have tangents, which no answer may."""

    @property
    def _ridge(self) -> list[int]:
        """Time and the learned directions."""
        return [*range(self._first), *range(self._size, self._size + len(self.frame))]

    def space(self, like: FeatureSpace, turning: bool) -> FeatureSpace:
        """One with the terms' features; if ``turning``, with the tangents of the last fit."""
        cloud = self._cloud
        every = dict.fromkeys(
            [cloud.form.extent.axes, *(symbol.axes for symbol in cloud.form.symbols)]
        )
        used = self._independent()
        self._products = {axes: cloud.products(used, self.frame, axes) for axes in every}
        features: dict[Axes, Features] = dict(self._products)
        leading = self._products[cloud.form.extent.axes]
        self.is_turning = turning and self._turning is not None
        if turning and self._turning:
            features[cloud.form.extent.axes] = self._turning.features(leading)
        return cloud.space(like, features, leading)

    def _independent(self) -> set[Term]:
        """The terms, less one axis for each learned direction wherever all axes enter linearly.

        Such a set has the learned directions in its span, so amplitudes would be arbitrary.
        """
        used, space = set(self.terms), range(self._first, self._size)
        if len(self.frame):
            pivots = scipy.linalg.qr(self.frame, mode="r", pivoting=True)[1][: len(self.frame)]
            for term in self.terms:
                rest = tuple(pair for pair in term if pair != (self._first, 1))
                is_ridge = rest != term and not any(i in space for i, _ in rest)
                if is_ridge and all(terms.raised(rest, i, 1) in self.terms for i in space):
                    used -= {terms.raised(rest, i, 1) for i in pivots.tolist()}
                    used |= {terms.raised(rest, i, 1) for i in self._ridge[self._first :]}
        return used

    def learn(self, fit: Fit, threshold: float) -> None:
        """Note which terms stand so many times above their noise, and turn the directions."""
        cloud, found = self._cloud, growth.coefficients_and_noise(fit)
        if self.is_turning and self._turning:
            self.frame = self._turning.turned(*found[self._turning.symbol])
        self._live, self._shared, turnings = {}, set(), []
        sizes = fit.form.by_symbol(fit.sizes).tolist()
        for symbol, size in zip(cloud.form.symbols, sizes, strict=True):
            own = self._products[symbol.axes]
            names = cloud.directions(symbol.axes, len(own.frame))
            named = [tuple((names[i], p) for i, p in term) for term in own.terms]
            amplitudes, noise = (values[: own.size] * own.gains / size for values in found[symbol])
            for k in np.flatnonzero(np.abs(amplitudes) > threshold * noise + EPSILON).tolist():
                self._live[named[k]] = max(self._live.get(named[k], 0.0), abs(amplitudes[k]))
            if len(self.frame):
                self._shared.update(itertools.compress(named, np.abs(amplitudes) > fit.predicted))
            pairs = zip(named, amplitudes.tolist(), strict=True)
            ridges = {term: value for term, value in pairs if term and term[-1][0] >= self._size}
            if ridges and symbol.axes == cloud.form.extent.axes:
                turnings.append(Turning(cloud, self.frame, symbol, size, ridges))
        self._turning = max(turnings, key=self._strength, default=None)

    def _strength(self, turning: Turning) -> float:
        return sum(value**2 for term, value in turning.amplitudes.items() if term in self._live)

    def look(self, defects: Sequence[Defect]) -> bool:
        """Add terms along whatever the residuals vary along; say whether any are new."""
        count, doubt = len(self.terms), 0.0
        # Conditions first: they hold no derivatives to magnify one ridge over another.
        for defect in sorted(defects, key=lambda defect: defect.relation.is_interior):
            few = defect.thinned(GRADIENT_POINTS).at_one_time()
            if not (found := standing_out(few, self.frame[:, self._first :], doubt)):
                continue
            axes, oblique = [self._first + axis for axis in found.axes], found.oblique
            self.terms |= (along_axes := terms.among(axes, _MOST_SEEDS))
            if len(oblique) and self._may_learn:
                self.frame = np.vstack([self.frame, np.pad(oblique, [(0, 0), (self._first, 0)])])
                self._turning, total = None, _FIRST_DEGREES.get(len(self._ridge), 4)
                # Products of axes that only stood in for the ridges would hide their turning.
                self.terms = {t for t in self.terms if self._axes_in(t) < 2} | along_axes
                self._base |= terms.dense(self._ridge, 2, 2)
                self.terms |= terms.dense(self._ridge, total, total)
                self.terms |= terms.dense([*self._ridge, *axes], 2, 3)
                count, doubt = 0, max(doubt, 1 / found.gap)
        return len(self.terms) > count

    def grow(self, stalls: int) -> None:
        """Keep the live terms and add their likely neighbours, after ``stalls`` poor rounds."""
        earlier, self.terms = self.terms, terms.closure([*self._live, *self._base, *self._shared])
        room = max(_FEW_TERMS, len(self.terms))
        doubted = sorted(earlier) if stalls > 1 else []
        self._add(deeper := terms.deeper([*self._strongest(), *doubted]))
        if stalls:
            # An oscillation may show in no coefficient until the degree reaches it.
            self._add([terms.raised(t, t[0][0], _LEAP) for t in sorted(earlier) if len(t) == 1])
        if len(self.terms) < _FEW_TERMS + _FEW_PER_AXIS * self._size:
            self._add(terms.deeper(deeper))
        if self._first:
            lasting = [term for term in self._strongest() if 0 not in dict(term)]
            self._add([new for term in lasting for new in terms.neighbours(term, [0])])
        self._add(growth.supported(self._live, widening=False))
        if len(likely := self._likely()) <= _LIKELY_ROOM * room:
            self._add(likely)

    def widen(self, defects: Sequence[Defect], is_urgent: bool) -> None:
        """Search the residuals for terms and directions that no live term leads to."""
        parents = [*sorted(self._base), *self._strongest()]
        strong, by_chance = growth.screened(self._cloud, defects, parents, self.terms, self.frame)
        self._add(strong[: 2 * max(_FEW_TERMS, len(self.terms))])
        is_chance = len(strong) < 2 * by_chance
        if (is_chance or is_urgent) and not self.look(defects) and is_chance and is_urgent:
            # The error may be spread over so many terms that none stands out.
            self._add(self._likely())

    def _strongest(self) -> list[Term]:
        return sorted(self._live, key=self._live.__getitem__, reverse=True)

    def _likely(self) -> list[Term]:
        """Products of live terms. Beside ridges, those of axes would only mimic the ridges."""
        if not len(self.frame):
            return growth.supported(self._live)
        # Learned directions matter, whether or not their own low degrees do.
        seeds = dict.fromkeys(terms.dense(self._ridge, 2, 2), 0.0) | self._live
        return growth.supported({t: size for t, size in seeds.items() if not self._axes_in(t)})

    def _axes_in(self, term: Term) -> int:
        return sum(self._first <= i < self._size for i, _ in term)

    def _add(self, new: Sequence[Term]) -> None:
        """Add as many as fit, with the terms beneath them."""
        for term in new:
            if len(self.terms) >= MOST_TERMS:
                return
            if term not in self.terms and terms.degree(term) <= _MOST_DEGREE:
                self.terms.update(terms.beneath(term))
