import numpy as np
import pytest
import torch


@pytest.fixture(params=["numpy", "torch"])
def array(request):
    """Makes float32 arrays of one kind. `array.check` holds a result to that kind."""

    def make(values, dtype="float32"):
        made = np.array(values, dtype)
        return torch.from_numpy(made) if request.param == "torch" else made

    def check(got, wanted, within=2e-6):
        assert type(got) is type(make([]))
        assert got.shape == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, atol=within, rtol=0)

    make.check = check
    return make
