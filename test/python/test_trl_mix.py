"""The reward functions as the signals of a mix, which is learned in training or was saved."""

import numpy as np
import pytest
import tiny
import torch
from tiny import one_generation, writing

from calibrant import fit, judge
from calibrant.trl import ActiveLabels, CalibrantTrainer, Mixed

TEXTS = ["aaa", "b", "aaaab", "cab", "", "bbaa", "ac"]


def hundreds(completions, **_):
    return [None if text == "cab" else 100 * text.count("a") for text in completions]


def useless(completions, **_):
    return [text.count("b") for text in completions]


def tidy(prompts, completions, **_):
    """It does not apply to the first prompt, and fails on an empty text."""
    pairs = zip(prompts, completions, strict=True)
    return [None if prompt == "a=" or not text else float("c" in text) for prompt, text in pairs]


def columns(rows, *functions):
    given = {"prompts": [row["prompt"] for row in rows], "completions": (TEXTS * 3)[:16]}
    return {each.__name__: np.array(each(**given), float) for each in functions}


def with_tidy(rows, mixed):
    """Adds it with a weight of 2, and centres each group without its missing rollouts."""
    added = 2 * columns(rows, tidy)["tidy"]
    groups = (mixed + np.append(np.zeros(4), added[4:])).reshape(4, 4)
    return np.nan_to_num(groups - np.nanmean(groups, axis=1, keepdims=True)).ravel()


def test_active_labels_are_a_budget_on_the_reward_functions(tmp_path):
    asked = []

    async def verifier(prompts, completions, log_metric, log_extra, trainer_state, **_):
        asked.append(completions)
        log_metric("asked", len(prompts) + trainer_state.global_step)
        log_extra("asked_about", completions)
        return tiny.share_of_a(completions)

    method = ActiveLabels(verifier, share=0.5, added=["tidy"])
    given = tiny.arguments(tmp_path, reward_weights=[7, -1, 2, 0], generation_batch_size=16)
    functions = [hundreds, useless, tidy, tiny.share_of_a]
    trainer = writing(CalibrantTrainer(reward_funcs=functions, method=method, **given), TEXTS)
    budget = judge.Budget(share=0.5, seed=42, covariates=["useless"])
    texts = np.array((TEXTS * 3)[:16])
    for _ in range(8):
        rows, output = one_generation(trainer)
        signals = columns(rows, hundreds, useless)
        picked = budget.pick(signals, 4)
        assert asked[-1] == texts[picked].tolist()
        labels = np.where(picked, tiny.share_of_a(texts), np.nan)
        wanted = with_tidy(rows, budget.correct(signals, labels, 4).reward)
        np.testing.assert_allclose(output["advantages"], wanted, atol=1e-5)
    logged = {name: values[-1] for name, values in trainer._metrics["train"].items()}
    weights = {name: logged[f"calibrant/weights/{name}"] for name in ("hundreds", "useless")}
    assert pytest.approx(weights) == budget.weights == method.mix.weights
    assert weights["hundreds"] > 10 * abs(weights["useless"])
    # Two texts have only a covariate, and `tidy` fails on two others.
    assert (logged["asked"], logged["calibrant/rollouts_without_reward"]) == (7, 4 / 16)
    assert list(trainer._logs["extra"]["asked_about"]) == np.where(picked, texts, None).tolist()


def test_where_a_signal_fails_the_others_stand_in(tmp_path):
    method = ActiveLabels(tiny.share_of_a, share=1)
    given = tiny.arguments(tmp_path)
    trainer = CalibrantTrainer(reward_funcs=[hundreds, useless], method=method, **given)
    got = one_generation(writing(trainer, ["aaa", "cab"]))[1]["advantages"]
    assert got.tolist() == pytest.approx([1 / 6, -1 / 6] * 8)


def test_a_saved_mix_reads_its_functions_and_the_others_are_added(tmp_path):
    known = {each.__name__: each(TEXTS * 4) for each in (hundreds, useless)}
    mix = fit.Mix(known, tiny.share_of_a(TEXTS * 4), 4)
    mix.save(tmp_path / "mix")
    for saved in (mix, tmp_path / "mix"):
        given = tiny.arguments(tmp_path, reward_weights=[2, 1, 0], scale_rewards="none")
        functions = [tidy, useless, hundreds]
        trainer = CalibrantTrainer(reward_funcs=functions, method=Mixed(saved), **given)
        rows, output = one_generation(writing(trainer, TEXTS))
        wanted = with_tidy(rows, mix.predictions(columns(rows, hundreds, useless), 4))
        torch.testing.assert_close(output["advantages"], torch.tensor(wanted).float())
    with pytest.raises(ValueError, match="names useless, which is none of them"):
        CalibrantTrainer(reward_funcs=hundreds, method=Mixed(mix), **tiny.arguments(tmp_path))


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("names tiddy, which is none of them; .* are: hundreds, tidy", {"added": ["tiddy"]}),
        ("names tidy, which has a weight of 0", {"added": ["tidy"]}),
        ("needs a reward function that is no covariate", {"covariates": ["hundreds"]}),
        ("lists of reward functions' names", {"added": "tidy"}),
    ],
)
def test_a_name_that_does_not_fit_is_refused(tmp_path, words, names):
    given = tiny.arguments(tmp_path, reward_weights=[1, 0])
    with pytest.raises((TypeError, ValueError), match=words):
        CalibrantTrainer(
            reward_funcs=[hundreds, tidy], method=ActiveLabels(print, **names), **given
        )
