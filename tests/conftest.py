"""Every backend test has one body, which this fixture runs on each backend that is present."""

import array_api_strict
import pytest

from rfsolve.backend import Backend, get_backend


@pytest.fixture(params=["numpy", "strict", "cupy"])
def backend(request):
    if request.param == "strict":
        # This device refuses conversion to NumPy, as a GPU does.
        return Backend("strict", array_api_strict, array_api_strict.Device("device1"))
    if request.param == "cupy" and not pytest.importorskip("cupy").is_available():
        pytest.skip("no GPU")
    return get_backend(request.param)
