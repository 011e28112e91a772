import numpy as np
import pytest
import torch
from commands import Advantages

import calibrant

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs on a GPU, or else on tensors that pose as its")
    config.addinivalue_line("markers", "card: needs a real GPU, and calibrant built with CUDA")
    config.addinivalue_line("markers", "by_trl_version: CI runs it on each tested version of TRL")


@pytest.fixture(autouse=True)
def a_gpu_or_its_stand_in(request):
    marked = request.node.get_closest_marker
    if marked("cuda") and not (calibrant.has_cuda and torch.cuda.is_available()):
        if marked("card"):
            pytest.skip("PyTorch finds no GPU, or calibrant was built without CUDA")
        request.getfixturevalue("posing_gpu")


@pytest.fixture
def posing_gpu():
    from posing import posing

    with posing() as gpu:
        yield gpu


@pytest.fixture
def advantages(capfd, tmp_path):
    return Advantages(capfd, tmp_path)


@pytest.fixture
def saved_mix(tmp_path):
    """A mix of a simulated verifier's `reward` and a `grade` from 0 to 4, and its file."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, 80)
    signals = {
        "reward": truth * (rng.random(80) < 0.7),
        "grade": truth * 2 + rng.integers(0, 3, 80),
    }
    mix = calibrant.fit.Mix(signals, truth, 4)
    mix.save(path := tmp_path / "saved.mix")
    return mix, path


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(params=["numpy", "torch", CUDA])
def array(request):
    """Makes float32 arrays of one kind. `array.check` holds a result to that kind."""

    def make(values, dtype="float32"):
        made = np.array(values, dtype)
        if request.param == "numpy":
            return made
        return torch.from_numpy(made).to("cuda" if request.param == "cuda" else "cpu")

    def on_host(values):
        return values.cpu() if isinstance(values, torch.Tensor) else values

    def check(got, wanted, within=2e-6):
        assert type(got) is type(make([]))
        assert getattr(got, "is_cuda", False) == (request.param == "cuda")
        assert got.shape == np.shape(on_host(wanted))
        np.testing.assert_allclose(on_host(got), on_host(wanted), atol=within, rtol=0)

    make.check = check
    return make
