"""The scales of the fields relative to each other, so that their units need no care.

Rows have unit norm, so a field that is scaled too small vanishes from the equations that it shares.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rfsolve.arrays import Host
from rfsolve.discrete.collocation.space import FeatureSpace
from rfsolve.discrete.collocation.system import CollocationSystem
from rfsolve.problem.norms import balanced_units
from rfsolve.results.expansion import Functions
from rfsolve.symbolic.nodes import TIME

# Scales that are out by less than this cost no digit that matters.
_SLACK, _ZONE_SLACK = 30.0, 5.0
# More weight on a zone would lift its round-off above the others' residuals.
_MOST_EMPHASIS = 1e7
# A typical field turns by so many radians across its domain.
_WAVENUMBER = 3.0


def balanced(system: CollocationSystem, start: Functions) -> FeatureSpace:
    """A system's space, scaled so that the fields weigh about the same in equations they share."""
    units = _units(system, system.linearise(system.sample(start)).coefficients)
    return replace(system.space, units=units, scales=system.form.by_symbol(units))


def _units(system: CollocationSystem, coefficients: Host) -> Host:
    return balanced_units(_weights(system, coefficients))


def rescaled(system: CollocationSystem, jets: Host) -> FeatureSpace:
    """A system's space, scaled to the fields' sizes if its scales are far from those."""
    space = _with_field_scales(system, jets)
    return replace(space, zone_weights=_zone_weights(system, jets, space.scales))


def _zone_weights(system: CollocationSystem, jets: Host, scales: Host) -> Mapping[int, float]:
    """A good conductor is nearly uniform, and a residual in it moves as much more heat."""
    form, present = system.form, system.space.zone_weights
    if not form.materials.has_contrast:
        return present
    zones = np.concatenate([np.full(len(e.points), e.cell.window.zone) for e in system.elements])
    values = jets[: len(form.symbols), : len(zones)]
    times = system.points[: len(zones), 0] * form.extent.has_time
    ranges = np.array(
        [_spatial_range(values[:, zones == z], times[zones == z]) for z in np.unique(zones)]
    )
    spatial = [bool(set(symbol.axes) - {TIME}) for symbol in form.symbols]
    shares = (ranges / scales)[:, spatial].max(axis=1)
    weights = np.clip(np.nan_to_num(shares.max() / shares, nan=1.0), 1, _MOST_EMPHASIS)
    wanted = dict(zip(np.unique(zones).tolist(), weights.tolist(), strict=True))
    ratios = np.log([weight / present.get(zone, 1.0) for zone, weight in wanted.items()])
    return present if np.abs(ratios).max() < np.log(_ZONE_SLACK) else {**present, **wanted}


def _spatial_range(values: Host, times: Host) -> Host:
    """The most that each row of values varies at any one time."""
    order = times.argsort()
    starts = np.unique(times[order], return_index=True)[1]
    low, high = (end.reduceat(values[:, order], starts, axis=1) for end in (np.minimum, np.maximum))
    return np.asarray((high - low).max(axis=1))


def _with_field_scales(system: CollocationSystem, jets: Host) -> FeatureSpace:
    space, form = system.space, system.form
    if len(form.fields) == 1:
        return space
    if not system.is_linear:
        # A Parameter may have moved by many orders, and with it what counts as zero.
        system = system.in_units(_units(system, system.linearise(jets).coefficients))
    space, sizes = system.space, form.by_symbol(system.sizes(jets))
    ratios = sizes / space.scales
    return space if ratios.max() < _SLACK * ratios.min() else replace(space, scales=sizes)


def _weights(system: CollocationSystem, coefficients: Host) -> Host:
    """The norm of each field's part of each relation's rows."""
    # In the unit of the whole window, whatever the scales and the cells are now.
    window, axes = system.form.window, system.form.extent.axes
    rates = dict(zip(axes, _WAVENUMBER / (window.upper - window.lower), strict=True))
    magnitudes = [np.prod([rates[axis] for axis in jet.axes]) for jet in system.plan.jets]
    norms = np.abs(coefficients) * np.array(magnitudes)[:, None]
    weights = np.zeros((len(system.relations), len(system.form.fields)))
    for field, unknown in enumerate(system.form.problem.unknowns):
        rows = norms[[jet.symbol in unknown.symbols for jet in system.plan.jets]].sum(axis=0)
        np.maximum.at(weights[:, field], system.row_relations, np.nan_to_num(rows))
    return weights
