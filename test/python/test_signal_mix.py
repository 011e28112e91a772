"""`fit.Mix`, on simulated signals whose best mix is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calibrant
from calibrant import advantage, calibrate, fit, pipeline

GROUP = 8


def centred(values):
    return advantage.dr_grpo(values, GROUP).advantages


def cosine(one, other):
    one, other = centred(one), centred(other)
    return one @ other / np.sqrt(one @ one * (other @ other))


def world(seed=0, rollouts=4000):
    """Two signals, the chance of a right answer that they give, and the true rewards."""
    rng = np.random.default_rng(seed)
    strong, weak = rng.normal(size=(2, rollouts))
    chance = expit(2 * strong + 0.7 * weak)
    return rng, {"strong": strong, "weak": weak}, chance, 1.0 * (rng.random(rollouts) < chance)


def first(count, truth):
    return np.where(np.arange(len(truth)) < count, truth, np.nan)


@pytest.mark.parametrize("drawn", ["whole groups", "scattered", "one a group"])
def test_it_finds_the_best_mix_among_awkward_signals(drawn):
    rng, signals, chance, truth = world()
    signals |= {
        "weak": -1e-9 * signals["weak"] + 1e-6,
        "twin": signals["strong"],
        "noise": rng.standard_cauchy(4000),
        "constant": np.full(4000, 0.1),
        "absent": np.full(4000, np.nan),
        "prompt": rng.normal(size=500).repeat(GROUP),
    }
    shown = {
        "whole groups": np.arange(4000) < 500,
        "scattered": rng.random(4000) < 1 / 8,
        "one a group": np.arange(4000) % GROUP == 0,
    }[drawn]
    mix = fit.Mix(signals, np.where(shown, truth, np.nan), GROUP)
    assert cosine(mix.predictions(signals, GROUP), chance) > 0.98
    assert mix.report["weak"].weight.upper < 0 < mix.report["twin"].weight.value
    assert [mix.weights[name] for name in ("constant", "absent", "prompt")] == [0, 0, 0]


def test_no_scale_or_order_changes_the_rewards():
    rng, signals, _, truth = world(rollouts=400)
    ids, order = np.arange(400) // GROUP, rng.permutation(400)
    wanted = fit.Mix(signals, truth, GROUP).predictions(signals, GROUP)
    moved = {"weak": 1e-200 * signals["weak"][order], "strong": 1e9 * signals["strong"][order] - 5}
    names = [f"prompt {each}" for each in ids[order]]
    got = fit.Mix(moved, 10 * truth[order] - 3, names).predictions(moved, names)
    assert got == pytest.approx(10 * wanted[order] - 3, abs=1e-6)


def test_it_learns_within_groups_what_is_the_other_way_round_between_them():
    rng = np.random.default_rng(0)
    hard, effort = rng.normal(size=200).repeat(GROUP), centred(rng.normal(size=1600))
    truth, length = effort - 3 * hard + rng.normal(0, 0.1, 1600), effort + 5 * hard
    mix = fit.Mix(length, truth, GROUP)
    assert centred(mix.predictions(length, GROUP)) == pytest.approx(effort, abs=0.05)
    weight = mix.report["judge"].weight
    assert weight.lower < effort.std() < weight.upper < weight.lower + 0.02


def test_another_signal_stands_in_for_one_that_failed_and_a_failure_may_be_a_sign():
    rng, signals, _, truth = world()
    length = rng.normal(size=4000)
    timed_out = (rng.random(4000) < 0.2) & (truth == 0)
    known = {"judge": signals["strong"] + rng.normal(0, 0.3, 4000), "length": length}
    known["verifier"] = np.where(timed_out, np.nan, signals["strong"])
    mix = fit.Mix(known, truth, GROUP, covariates=["length"])
    assert mix.predictions(known, GROUP)[timed_out].mean() < 0.05

    known["verifier"] = signals["strong"]
    mix = fit.Mix(known, truth, GROUP, covariates=["length"])
    whole, lost = mix.predictions(known, GROUP), np.arange(4000) % 5 == 0
    errors = []
    for in_its_place in (0, np.nan):
        known["verifier"] = np.where(lost, in_its_place, known["verifier"])
        errors.append(abs(mix.predictions(known, GROUP) - whole)[lost].mean())
    assert errors[1] < errors[0] / 2
    known["judge"][:2] = np.nan
    assert np.flatnonzero(np.isnan(mix.predictions(known, GROUP))).tolist() == [0]


def test_few_labels_leave_rewards_in_equal_parts_and_covariates_out():
    found = []
    for seed in range(20):
        _, signals, _, truth = world(seed, 160)
        noise = np.random.default_rng(100 + seed).normal(size=(2, 160))
        signals |= {"reward": noise[0], "length": noise[1]}
        found.append(fit.Mix(signals, first(16, truth), GROUP, covariates=["length"]).weights)
    assert min(each["strong"] for each in found) > 0
    assert np.mean([each["reward"] for each in found]) > 0.03
    assert abs(np.mean([each["length"] for each in found])) < 0.01


def test_one_wild_signal_leaves_the_order_of_its_group():
    dice = np.random.default_rng(0)
    truth = 1.0 * (dice.random(400) < 0.5)
    mix = fit.Mix({"judge": dice.normal(2 * truth)}, truth, 8)
    rewards = mix.predictions({"judge": [-1, 1, 2, 1e6]}, 4)
    assert (np.diff(rewards) > 0.1).all()
    assert rewards == pytest.approx(mix.predictions({"judge": [-1, 1, 2, 20]}, 4))


def test_one_wild_label_does_not_decide_the_fit():
    dice = np.random.default_rng(0)
    quality = dice.normal(size=2400)
    grades = np.clip(np.round(3 + quality), 1, 5)
    signals = {"judge": dice.normal(quality, 0.7), "noise": dice.normal(size=2400)}
    labels = np.where(np.arange(2400) % 16 == 0, grades, np.nan)
    labels[0] = -1000
    rewards = fit.Mix(signals, labels, 8).predictions(signals, 8)
    assert cosine(rewards, grades) > cosine(signals["judge"], grades) - 0.03


def test_a_tail_that_signal_and_labels_share_is_not_clipped():
    truth = np.random.default_rng(0).lognormal(0, 1.5, 800)
    mix = fit.Mix({"judge": truth}, truth, 8)
    assert mix.predictions({"judge": [1, 1000]}, 2) == pytest.approx([1, 1000], abs=50)


def test_the_weight_of_a_useless_signal_has_0_in_its_interval():
    dice = np.random.default_rng(0)
    covered = 0
    for _ in range(100):
        truth = 1.0 * (dice.random(48) < 0.5)
        signals = {"judge": dice.normal(2 * truth), "noise": dice.normal(size=48)}
        weight = fit.Mix(signals, truth, 8).report["noise"].weight
        covered += weight.lower <= 0 <= weight.upper
    assert covered >= 93


def test_the_report():
    rng, signals, chance, truth = world()
    signals = {"strong": signals["strong"], "verifier": abs(truth - (rng.random(4000) < 0.4))}
    mix = fit.Mix(signals, truth, GROUP)
    strong, verifier = mix.report.values()
    assert strong.worth.value == pytest.approx(np.corrcoef(centred(signals["strong"]), truth)[0, 1])
    passes = signals["verifier"][truth == 0]
    assert verifier.false_passes.value == pytest.approx(passes.mean())
    assert verifier.false_failures.value == pytest.approx(
        1 - signals["verifier"][truth == 1].mean()
    )
    reach = verifier.false_passes.upper - passes.mean()
    assert reach == pytest.approx(1.96 * passes.std() / np.sqrt(len(passes)), rel=0.1)
    assert not strong.false_passes.known
    assert strong.worth.value < mix.worth.value < np.corrcoef(centred(chance), truth)[0, 1]
    heading, _, row, last = str(mix).splitlines()[1:]
    assert heading.split()[:3] == ["signal", "weight", "worth"]
    assert row.startswith("verifier") and f"{passes.mean():.3f} [" in row
    assert last.startswith("the mix, out of fold")


def test_the_worth_out_of_fold_does_not_flatter_noise():
    rng, truth = np.random.default_rng(0), world(rollouts=80)[3]
    noise = [{str(k): rng.normal(size=80) for k in range(12)} for _ in range(10)]
    assert np.mean([fit.Mix(each, truth, GROUP).worth.value for each in noise]) < 0.05


def test_it_is_a_source_in_a_pipeline_and_keeps_the_arrays_kind(array):
    _, signals, _, truth = world(rollouts=400)
    mix = fit.Mix(signals, truth, GROUP)
    rewards = mix.predictions(signals, GROUP)
    columns = {"signals": {name: array(each) for name, each in signals.items()}, "groups": GROUP}
    array.check(pipeline(mix, advantage.DrGrpo())(**columns).advantages, centred(rewards))
    conformal = calibrate.Conformal(fit.CalibrationSet(rewards, truth))
    bounds = pipeline(mix, conformal)(**columns)
    array.check(bounds.upper, pipeline(conformal)(reward=rewards).upper)


def test_it_takes_a_data_frame_and_pandas_missing_values():
    _, signals, _, truth = world(rollouts=400)
    signals["passed"] = first(300, 1.0 * (signals["weak"] > 0))
    wanted = fit.Mix(signals, first(100, truth), GROUP).predictions(signals, GROUP)
    frame = pd.DataFrame(signals).astype({"passed": "boolean"})
    mix = fit.Mix(frame, pd.Series(first(100, truth)).astype("boolean"), GROUP)
    assert (mix.predictions(frame, GROUP) == wanted).all()
    assert fit.Mix(frame["weak"], truth, GROUP).names == ("judge",)

    import pyarrow as pa  # here, since `./run gpu` collects this file without it

    assert (mix.predictions(pa.Table.from_pandas(frame), GROUP) == wanted).all()


def test_a_worth_of_zero_is_printed_without_its_rounding_error():
    signals = world(rollouts=400)[1]
    by_prompt = np.arange(400) // GROUP % 2
    assert str(fit.Mix(signals, by_prompt, GROUP)).count("0.000 [-0.005, 0.005]") == 3


def test_it_is_saved_and_pickled():
    _, signals, _, truth = world(rollouts=400)
    mix = fit.Mix(signals, truth, GROUP)
    for restored in (fit.Mix.from_state_dict(mix.state_dict()), pickle.loads(pickle.dumps(mix))):
        assert (restored.predictions(signals, GROUP) == mix.predictions(signals, GROUP)).all()
        assert str(restored) == str(mix)
    with pytest.raises(ValueError, match="is a budget, not a mix"):
        fit.Mix.from_state_dict(calibrant.judge.Budget().state_dict())
    for wrong in (mix.state_dict()["state"], {"state": "mix.bin"}):
        with pytest.raises(ValueError, match="not the state_dict"):
            fit.Mix.from_state_dict(wrong)


def test_a_score_that_means_failure_is_remembered(tmp_path):
    _, signals, _, truth = world(rollouts=80)
    mix, plain = fit.Mix(signals, truth, GROUP), fit.Mix(signals, truth, GROUP)
    mix.missing = {"weak": [-0.1, "ERROR"]}
    mix.save(tmp_path / "mix")
    strong = [-0.1, 0, 1]
    wanted = plain.predictions({"strong": strong, "weak": [None, 2, None]}, 3)
    for restored in (fit.Mix.load(tmp_path / "mix"), pickle.loads(pickle.dumps(mix))):
        assert restored.missing == {"weak": ("-0.1", "ERROR")}
        weak = [-0.1, 2, float(np.float32(-0.1))]
        assert (restored.predictions({"strong": strong, "weak": weak}, 3) == wanted).all()
    content = (tmp_path / "mix").read_bytes()
    with pytest.raises(ValueError, match="is a mix_with_missing_scores, not a mix"):  # as C++ says
        calibrant._native.Mix.load(content)
    for size in range(len(content)):
        flipped = content[:size] + bytes([content[size] ^ 1]) + content[size + 1 :]
        for damaged in (content[:size], flipped):
            with pytest.raises(ValueError):
                plain.load_state_dict({"state": damaged})
    assert not plain.missing
    for wrong in ({"other": [-1]}, {"weak": -1}, {"weak": "ERROR"}):
        with pytest.raises(ValueError, match="expected a list of scores under any of strong, weak"):
            mix.missing = wrong


def test_refusals():
    _, signals, _, truth = world(rollouts=80)
    mix = fit.Mix(signals, truth, GROUP)
    for words, call in {
        "at least 10 labels .* there are 9": lambda: fit.Mix(signals, first(9, truth), GROUP),
        "all 80 labels are the same": lambda: fit.Mix(signals, np.ones(80), GROUP),
        "alone in its group": lambda: fit.Mix(signals, truth, 1),
        "label has 79 rollouts": lambda: fit.Mix(signals, truth[1:], GROUP),
        "groups has 2 rollouts": lambda: fit.Mix(signals, truth, [0, 1]),
        "several signals need names": lambda: fit.Mix(np.ones((80, 2)), truth, GROUP),
        "'size' is none of": lambda: fit.Mix(signals, truth, GROUP, covariates=["size"]),
        "not a covariate": lambda: fit.Mix(signals, truth, GROUP, covariates=signals),
        "'other' is unknown": lambda: mix.predictions(signals | {"other": truth}, GROUP),
        "'weak' is absent": lambda: mix.predictions({"strong": truth}, GROUP),
        "'weak' has 1 rollouts": lambda: mix.predictions(signals | {"weak": [1]}, GROUP),
        "'weak', rollout 1": lambda: mix.predictions({"strong": [0, 0], "weak": [0, np.inf]}, 2),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
