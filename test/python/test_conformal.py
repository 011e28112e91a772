"""Unweighted intervals against crepes and MAPIE."""

import numpy as np
import pytest
from crepes import ConformalRegressor
from mapie.regression import SplitConformalRegressor
from sklearn.dummy import DummyRegressor

CASES = [(n, percent) for n in (19, 20, 99, 250, 999) for percent in (10, 25, 70)]


def our_cutoff(advantages, errors, alpha):
    calibration = advantages.file([{"prediction": 0, "reward": error} for error in errors])
    settings = [f"alpha={alpha}", "normalizer=none", "lowest=-8", "highest=8"]
    options = ["--calibration", calibration, *(f"--set={each}" for each in settings)]
    return advantages("range", [{"group": 0, "prediction": 0}] * 2, *options, field="upper")[0]


def crepes_cutoff(errors, confidence):
    return ConformalRegressor().fit(errors).predict_int(np.zeros(1), confidence=confidence)[0, 1]


def mapie_cutoff(errors, confidence):
    features = np.zeros((len(errors), 1))
    zero = DummyRegressor(strategy="constant", constant=0).fit(features, errors)
    regressor = SplitConformalRegressor(zero, confidence_level=confidence, prefit=True)
    return regressor.conformalize(features, errors).predict_interval(features[:1])[1][0, 1, 0]


@pytest.mark.parametrize("peer", [crepes_cutoff, mapie_cutoff])
@pytest.mark.parametrize(("count", "percent"), CASES)
def test_the_same_rank_unless_the_peer_rounds_up(advantages, peer, count, percent):
    errors = np.random.default_rng(count).normal(size=count)

    def rank(cutoff):
        (found,) = np.flatnonzero(np.abs(np.sort(np.abs(errors)) - cutoff) < 1e-12)
        return found + 1

    ours = rank(our_cutoff(advantages, errors, percent / 100))
    theirs = rank(peer(errors, (100 - percent) / 100))
    assert ours == -(-(count + 1) * (100 - percent) // 100)
    on_a_rank = (count + 1) * percent % 100 == 0
    assert theirs in ((ours, ours + 1) if on_a_rank else (ours,))
