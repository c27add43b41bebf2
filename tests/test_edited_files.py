"""A file that has been changed is refused as it loads, and never fails or misleads later."""

from pathlib import Path

import edits
import numpy as np
import pytest
import samples

import rfsolve as rf

SAVED = sorted((Path(__file__).parent / "saved").glob("*.rfs"))
# Without a digest, a change to one of these may be that of another sound solution.
NUMBERS = {"radius", "gain", "until", "position", "span", "steps", "reals", "integers"}


def some_changes(document, pools, count):
    every = list(edits.changes(document, pools))
    return [every[i] for i in np.random.default_rng(0).permutation(len(every))[:count]]


def test_any_change_to_a_new_file_is_refused(tmp_path):
    rf.solve(samples.flow().problem).save(path := tmp_path / "flow")
    document, pools = edits.opened(path)
    edits.write(path, document, pools)
    rf.load(path)
    for change in some_changes(document, pools, 400):
        new_document, new_pools = edits.changed(document, pools, *change)
        if "digest" in new_document and not (
            change[0][0] in pools and all(np.array_equal(new_pools[n], pools[n]) for n in pools)
        ):
            edits.write(path, new_document, new_pools)
            with pytest.raises(rf.FormatError):
                rf.load(path)


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.stem)
def test_a_change_to_an_early_file_is_refused_or_leaves_it_sound(saved, tmp_path):
    document, pools = edits.opened(saved)
    points = (solution := rf.load(saved)).domain.sample(20)
    values = edits.used(solution, points)
    for place, how, new in some_changes(document, pools, 200):
        edits.write(path := tmp_path / "edited", *edits.changed(document, pools, place, how, new))
        try:
            loaded = rf.load(path)
        except rf.FormatError:
            continue
        with np.errstate(all="ignore"):
            found = edits.used(loaded, points)
        is_offset = place[-3:-2] == ("terms",) or "networks" in place
        assert NUMBERS & {*map(str, place)} or is_offset or np.array_equal(found, values), place


@pytest.mark.parametrize("has_digest", [True, False])
def test_a_solution_with_no_functions_is_refused(has_digest, tmp_path):
    rf.solve(samples.layer().problem).save(path := tmp_path / "layer")
    document, pools = edits.opened(path)
    document["records"][-1]["functions"] = None
    edits.write(path, {k: v for k, v in document.items() if has_digest or k != "digest"}, pools)
    with pytest.raises(rf.FormatError, match="changed" if has_digest else "functions of record"):
        rf.load(path)


@pytest.mark.parametrize("build", [*samples.ALL, samples.ripples])
def test_what_is_saved_today_passes_the_checks_of_an_early_file(build, tmp_path):
    rf.solve(build().problem, tol=1e-4).save(path := tmp_path / "saved")
    document, pools = edits.opened(path)
    del document["digest"]
    edits.write(path, document, pools)
    rf.load(path)
