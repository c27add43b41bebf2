"""The scales of the fields relative to each other, so that their units need no care.

Rows have unit norm, so a field that is scaled too small vanishes from the equations that it shares.
"""

import numpy as np

from rfsolve.adaptive.system import System
from rfsolve.arrays import Host
from rfsolve.results.expansion import Functions
from rfsolve.symbolic.nodes import TIME

# Scales that are out by less than this cost no digit that matters.
_SLACK, _ZONE_SLACK = 30.0, 5.0
# More weight on a zone would lift its round-off above the others' residuals.
_MOST_EMPHASIS = 1e7
# A typical field turns by so many radians across its domain.
_WAVENUMBER = 3.0


def balance(system: System, start: Functions) -> None:
    """Set the slab's scales so that the fields weigh about the same in equations they share."""
    system.slab.balance = _balanced(system, system.linearise(system.sample(start)).factors)
    system.slab.scales = _by_symbol(system, system.slab.balance)


def _balanced(system: System, factors: Host) -> Host:
    weights = _weights(system, factors)
    relations, fields = np.nonzero(weights > 0)
    # Least squares in the logarithms, with one more unknown for the size of each relation.
    design = np.hstack([np.eye(weights.shape[1])[fields], np.eye(len(weights))[relations]])
    logarithms = np.linalg.lstsq(design, -np.log(weights[relations, fields]))[0]
    return np.asarray(np.exp(logarithms[: weights.shape[1]]))


def rescale(system: System, jets: Host) -> bool:
    """Set the slab's scales to the fields' sizes if they are far out, and say whether they were."""
    return _rescale_fields(system, jets) | _rescale_zones(system, jets)


def _rescale_zones(system: System, jets: Host) -> bool:
    """A good conductor is nearly uniform, and a residual in it moves as much more heat."""
    slab, setup = system.slab, system.setup
    if not setup.materials.has_contrast:
        return False
    zones = np.concatenate([np.full(len(e.points), e.cell.window.zone) for e in system.elements])
    values = jets[: len(setup.symbols), : len(zones)]
    times = system.points[: len(zones), 0] * setup.extent.has_time
    ranges = np.array(
        [_spatial_range(values[:, zones == z], times[zones == z]) for z in np.unique(zones)]
    )
    spatial = [bool(set(symbol.axes) - {TIME}) for symbol in setup.symbols]
    shares = (ranges / slab.scales)[:, spatial].max(axis=1)
    weights = np.clip(np.nan_to_num(shares.max() / shares, nan=1.0), 1, _MOST_EMPHASIS)
    wanted = dict(zip(np.unique(zones).tolist(), weights.tolist(), strict=True))
    ratios = np.log([weight / slab.zone_weights.get(zone, 1.0) for zone, weight in wanted.items()])
    if np.abs(ratios).max() < np.log(_ZONE_SLACK):
        return False
    slab.zone_weights.update(wanted)
    return True


def _spatial_range(values: Host, times: Host) -> Host:
    """The most that each row of values varies at any one time."""
    order = times.argsort()
    starts = np.unique(times[order], return_index=True)[1]
    low, high = (end.reduceat(values[:, order], starts, axis=1) for end in (np.minimum, np.maximum))
    return np.asarray((high - low).max(axis=1))


def _rescale_fields(system: System, jets: Host) -> bool:
    if len(system.setup.fields) == 1:
        return False
    if not system.is_linear and not system.slab.is_marching:
        # A Parameter may have moved by many orders, and with it what counts as zero.
        system.slab.balance = _balanced(system, system.linearise(jets).factors)
    ratios = _by_symbol(system, system.sizes(jets)) / system.slab.scales
    if ratios.max() < _SLACK * ratios.min():
        return False
    system.slab.scales = system.slab.scales * ratios
    return True


def _weights(system: System, factors: Host) -> Host:
    """The norm of each field's part of each relation's rows."""
    # In the unit of the whole slab, whatever the scales and the cells are now.
    window, axes = system.slab.window, system.setup.extent.axes
    rates = dict(zip(axes, _WAVENUMBER / (window.upper - window.lower), strict=True))
    magnitudes = [np.prod([rates[axis] for axis in jet.axes]) for jet in system.plan.jets]
    norms = np.abs(factors) * np.array(magnitudes)[:, None]
    weights = np.zeros((len(system.relations), len(system.setup.fields)))
    for field, unknown in enumerate(system.setup.problem.unknowns):
        rows = norms[[jet.symbol in unknown.symbols for jet in system.plan.jets]].sum(axis=0)
        np.maximum.at(weights[:, field], system.row_relations, np.nan_to_num(rows))
    return weights


def _by_symbol(system: System, values: Host) -> Host:
    return np.repeat(values, [len(members) for members in system.setup.fields])
