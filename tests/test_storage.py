"""Saving and loading: what comes back, and what a bad file or a failed save leads to."""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import samples
from samples import solved

import rfsolve as rf
from rfsolve import limits
from rfsolve.storage import archive

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def path(tmp_path):
    file = tmp_path / "plate é.rfs"
    solved(samples.plate)[1].save(file)
    return file


def reloaded(solution, folder, **options):
    solution.save(str(folder / "solution"))
    return rf.load(str(folder / "solution"), **options)


def rewrite(path, edit, **members):
    """Change a file's document or members, with checksums to match and no digest."""
    with zipfile.ZipFile(path) as old:
        contents = {name: old.read(name) for name in old.namelist()}
    document = json.loads(contents["rfsolve.json"])
    del document["digest"]
    edit(document)
    contents |= {"rfsolve.json": json.dumps(document)}
    contents |= {f"{name}.npy": data for name, data in members.items()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in contents.items():
            new.writestr(name, data)


def record(document, kind):
    return next(record for record in document["records"] if record["kind"] == kind)


@pytest.mark.parametrize("build", [*samples.ALL, samples.ripples])
def test_everything_comes_back_to_the_last_bit(build, tmp_path):
    (problem, _), solution = solved(build)
    loaded = reloaded(reloaded(solution, tmp_path), tmp_path)
    points, last = problem.domain.sample(50), problem.domain.coords[-1]
    for field in solution.fields:
        for e in (field, field.diff(last, 3)):
            np.testing.assert_array_equal(loaded[e](points), solution[e](points))
        assert loaded.error_of(field.name) == solution.error_of(field)
    assert (repr(loaded), loaded.stats) == (repr(solution), solution.stats)


@pytest.mark.parametrize(
    ("number", "build"),
    [
        *((1, b) for b in samples.ALL),
        (2, samples.ripples),
        (3, samples.plate),
        (3, samples.cooling),
        (3, samples.oscillator),
        (3, samples.wave),
    ],
)
def test_files_of_every_format_still_open(number, build):
    """These files are never written again. ``saved/README.md`` says how they were made."""
    (problem, exact), loaded = build(), rf.load(SAVED / f"format{number}-{build.__name__}.rfs")
    points, last = problem.domain.sample(200), problem.domain.coords[-1]
    for name, formula in exact.items():
        for found, true in ((loaded[name], formula), (loaded[name].diff(last), formula.diff(last))):
            expected = loaded[true](points)
            np.testing.assert_allclose(
                found(points), expected, atol=1e-4 * (1 + abs(expected).max())
            )
        assert loaded.error_of(name) < 1e-6


def test_a_network_of_format_1_still_opens():
    loaded = rf.load(SAVED / "format1-network.rfs")
    points = loaded.domain.sample(20)
    hidden = np.tanh(points @ [[1, 0.5], [-2, 3]] + [0.1, 0.2])
    expected = np.tanh(hidden @ [[0.3], [-0.7]] + 0.5)[:, 0] * 2 * (1 - (points**2).sum(axis=1))
    np.testing.assert_allclose(loaded[rf.cutoff(loaded.domain) * loaded["v"]](points), expected)
    with pytest.raises(rf.ProblemError, match="cutoff"):
        loaded(points)


def test_it_opens_on_any_backend_whichever_solved(backend, tmp_path):
    (problem, _), solution = solved(samples.plate)
    points = problem.domain.sample(20)
    there = reloaded(solution, tmp_path, backend=backend)
    for loaded in (there, reloaded(there, tmp_path)):
        np.testing.assert_allclose(loaded(points), solution(points), atol=1e-10)


def test_it_opens_without_the_problem(path):
    script = (
        "import sys, rfsolve as rf; s = rf.load(sys.argv[1]); x, y = s.domain.coords;"
        "print(s['u'].diff(y)(x=0.5, y=1), s.integrate(1))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    expected = [np.sin(0.5) * np.e, 2 - 0.04 * np.pi]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-6)


def test_a_problem_stated_again_can_ask_about_its_own_fields_and_regions(path):
    loaded, problem = rf.load(path), samples.plate().problem
    (u,), (x, y), left = problem.unknowns, problem.domain.coords, problem.domain.face(x=0)
    assert loaded[u.diff(x)]({x: 0, y: 0}) == pytest.approx(1)
    assert loaded.integrate(rf.dn(u), left) == pytest.approx(1 - np.e)
    assert loaded[rf.integral(rf.dn(u), left)](x=0, y=0) == pytest.approx(1 - np.e)
    assert rf.solve(problem, guess=loaded)(x=2, y=0) == pytest.approx(np.sin(2))

    other = rf.Box((0, 0), (2, 1)) - rf.Ball((1, 0.5), 0.21)
    for stranger in (rf.Field("u", other), rf.Field("u", problem.domain, dtype=complex)):
        with pytest.raises(rf.ProblemError, match="the saved u differs"):
            loaded[stranger]
    with pytest.raises(rf.ProblemError, match="another domain"):
        loaded.integrate(u, other.boundary)


@pytest.mark.parametrize("model", [rf.RandomFeatures(9, "sin"), rf.Network((5, 4), bias=False)])
def test_trained_solutions(model, tmp_path):
    problem = samples.flow().problem
    solution = rf.train(rf.Loss(problem, model, 50, 50), rf.Adam(0.1), steps=3).solution
    loaded, points = reloaded(solution, tmp_path), problem.domain.sample(20)
    e = rf.laplacian(problem.unknowns[0])
    np.testing.assert_allclose(loaded[e](points), solution[e](points), atol=1e-12)
    assert (loaded["k"], loaded.error_estimate) == (solution["k"], None)


def test_a_fit_under_an_integral_constraint(tmp_path):
    line, points = rf.Interval(0, 1), np.linspace(0, 1, 9)
    (x,), u, k = line.coords, rf.Field("u", line), rf.Parameter("k")
    data = rf.observe(u, points, 3 * (points - 0.5), noise=0.1)
    solution = rf.solve(rf.Problem(u.diff(x) == k, rf.integral(u) == 0, data))
    loaded = reloaded(solution, tmp_path)
    assert (loaded[k], loaded(x=1)) == pytest.approx((3, 1.5))
    assert loaded.stderr(k) == pytest.approx(0.1 / np.linalg.norm(points - 0.5))


def test_a_solution_in_many_dimensions(tmp_path):
    cube = rf.Box([0] * 6, [1] * 6)
    u = rf.Field("u", cube)
    problem = rf.Problem(rf.laplacian(u) == 0, rf.on(cube.boundary, u == sum(cube.coords)))
    loaded, points = reloaded(rf.solve(problem, tol=1e-3), tmp_path), cube.sample(20)
    np.testing.assert_allclose(loaded(points), points.sum(axis=1), atol=3e-3)


def test_a_shape_cut_from_another_solution(tmp_path):
    source = solved(samples.flow)[1]
    part = rf.Implicit(lambda x, y: source["p"] - 0.375, (0.1, 0.1), (0.9, 0.9))
    w = rf.Field("w", part)
    loss = rf.Loss(rf.Problem(w == 1), rf.RandomFeatures(3), interior=[[0.2, 0.2]])
    loaded = reloaded(loss.solution(loss.theta0), tmp_path)
    assert loaded.domain.contains([[0.499, 0.5], [0.501, 0.5]]).tolist() == [True, False]


def test_the_file_is_plain_arrays_and_json(path):
    with np.load(path, allow_pickle=False) as file:
        assert json.loads(file["rfsolve.json"])["format"] == 3
        assert sorted(file) == ["integers", "reals", "rfsolve.json"]
        assert (file["reals"].dtype, file["integers"].dtype) == (np.float64, np.int64)


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for length in (50, 2000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(rf.FormatError, match="truncated"):
            rf.load(path)


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    solution, path = solved(samples.layer)[1], tmp_path / "layer"
    solution.save(path)
    whole, refused = path.read_bytes(), 0
    places = [*range(60), *range(60, len(whole), 37), *range(len(whole) - 220, len(whole))]
    for place in places:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x8C]) + whole[place + 1 :])
        try:
            assert rf.load(path)(x=0.999) == solution(x=0.999)
        except rf.FormatError:
            refused += 1
    assert refused > len(places) / 2


def test_foreign_files_are_refused(tmp_path):
    path, arrays = tmp_path / "foreign", io.BytesIO()
    np.savez(arrays, u=np.ones(3))
    for contents in (b"", b"x,y\n1,2\n", arrays.getvalue(), pickle.dumps(samples.plate())):
        path.write_bytes(contents)
        with pytest.raises(rf.FormatError, match=r"not a file that solution\.save wrote"):
            rf.load(path)
    with pytest.raises(FileNotFoundError):
        rf.load(tmp_path / "absent")


def test_a_newer_format_is_refused(path):
    rewrite(path, lambda document: document.update(format=4, records=None))
    with pytest.raises(rf.FormatError, match=r"format 4, from a newer rfsolve.*upgrade"):
        rf.load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda d: d["records"].pop(),
        lambda d: d["records"].reverse(),
        lambda d: record(d, "ball").update(kind="os.system"),
        lambda d: record(d, "formula")["steps"].append(["save", [0, 0]]),
        lambda d: record(d, "formula")["steps"].append(["sin", [0, 0]]),
        lambda d: record(d, "field").update(shape=[10**6, 10**6]),
        lambda d: record(d, "cell")["terms"][0][3].update(shape=[7]),
        lambda d: record(d, "polynomials")["weights"].update(shape=[10**12, 2]),
        lambda d: record(d, "polynomials").update(degree=10**6),
    ],
)
def test_records_that_make_no_sense_are_refused(edit, tmp_path):
    path = tmp_path / "shapes"
    solved(samples.shapes)[1].save(path)
    rewrite(path, edit)
    with pytest.raises(rf.FormatError, match="damaged"):
        rf.load(path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("lengths", {"shape": [1, 1]}),
        ("harmonics", {"pool": "reals"}),
        ("frequencies", {"shape": [0]}),
    ],
)
def test_waves_that_make_no_sense_are_refused(name, change, tmp_path):
    path = tmp_path / "ripples"
    solved(samples.ripples)[1].save(path)
    rewrite(path, lambda document: record(document, "waves")[name].update(change))
    with pytest.raises(rf.FormatError, match="damaged"):
        rf.load(path)


def test_a_pickled_array_is_never_unpickled(path):
    objects = io.BytesIO()
    np.save(objects, np.array([print], object), allow_pickle=True)
    rewrite(path, lambda document: None, reals=objects.getvalue())
    with pytest.raises(rf.FormatError, match="reals holds object"):
        rf.load(path)


def test_the_limit_on_size_counts_unpacked_bytes(path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", limits.FILE_BYTES._replace(most=100_000))
    rewrite(path, lambda document: None, reals=bytes(1_000_000))
    with pytest.raises(rf.FormatError, match="over the limit of 100,000 bytes"):
        rf.load(path)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def fill_the_disk(member, *args, **options):
        member.write(b"half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(archive.np.lib.format, "write_array", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        solved(samples.layer)[1].save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_code_in_a_shape_is_not_saved(tmp_path):
    def level(x):
        return rf.where(rf.function(np.sinc, x) > 0.5, x - 2, x - 0.9)

    w = rf.Field("w", rf.Implicit(level, 0, 1))
    loss = rf.Loss(rf.Problem(w == 1), rf.RandomFeatures(3), interior=5)
    with pytest.raises(rf.ProblemError, match=r"rf.function\(sinc\), which is code"):
        loss.solution(loss.theta0).save(tmp_path / "w")
    assert not list(tmp_path.iterdir())


def test_paths_that_cannot_be_written(tmp_path):
    solution = solved(samples.layer)[1]
    with pytest.raises(FileNotFoundError, match="no such folder"):
        solution.save(tmp_path / "absent" / "u")
    with pytest.raises(FileExistsError, match="a folder"):
        solution.save(tmp_path)
    with pytest.raises(rf.ProblemError, match="a str or a Path"):
        solution.save(io.BytesIO())
