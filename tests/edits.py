"""Every way to change one value or one array of a saved file, and a use of what then loads."""

import copy
import io
import json
import zipfile

import numpy as np

import rfsolve as rf

STRANGERS = None, True, -1, 0, 1.5, 10**9, float("nan"), "x", [], [0], {}, {"number": "inf"}


def opened(path):
    with np.load(path) as file:
        return json.loads(file["rfsolve.json"]), {
            name: file[name] for name in ("reals", "integers")
        }


def write(path, document, pools):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("rfsolve.json", json.dumps(document))
        for name, pool in pools.items():
            np.save(member := io.BytesIO(), pool)
            archive.writestr(f"{name}.npy", member.getvalue())


def places(value, path=()):
    """The path to each value within another, and that value."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key), item
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


def changes(document, pools):
    """Triples of a path, how it is changed and to what. A pool's path starts with its name."""
    for path, value in places(document):
        yield path, "remove", None
        others = [*STRANGERS]
        if type(value) in (int, float):
            others += value + 1, value - 1, float(value), -value
        elif isinstance(value, list):
            others += value[::-1], value + value[-1:], value[1:] + value[:1]
        elif isinstance(value, bool):
            others += [not value]
        yield from ((path, "set", new) for new in others if json.dumps(new) != json.dumps(value))
        if isinstance(value, dict) and "pool" in value and all(value["shape"]):
            span = value["pool"], slice(value["start"], value["start"] + np.prod(value["shape"]))
            wrong = (np.nan, np.inf, 0.0) if value["pool"] == "reals" else (-1, 0, 10**9)
            yield from ((span, "set", new) for new in wrong)
            yield from (((span[0], span[1].start), "set", new) for new in wrong)
    for name, pool in pools.items():
        others = pool[:-1], pool[1:], np.append(pool, 1), pool[None], pool.astype(np.float32)
        yield from (((name,), "set", new) for new in others if len(pool))


def changed(document, pools, path, how, new):
    document, pools = holders = json.loads(json.dumps(document)), copy.deepcopy(pools)
    holder = holders[path[0] in pools]
    for key in path[:-1]:
        holder = holder[key]
    if how == "remove":
        del holder[path[-1]]
    else:
        holder[path[-1]] = new
    return document, pools


def used(solution, points):
    """The values and the slopes of all unknowns and their errors, where they have any."""
    repr(solution)
    found, last = [], solution.domain.coords[-1]
    for unknown in solution.unknowns.values():
        for e in (unknown, unknown.diff(last)) if isinstance(unknown, rf.Field) else (unknown,):
            found.append(solution.solved(e)(points).ravel())
            if solution.errors:
                solution.perturbed(e)(points)
    return np.concatenate(found)
