"""An audit that looks on at the stock trainer: what it leaves alone, logs and writes."""

import itertools
import json
import random
import re
import runpy
import subprocess
import sys
import warnings

import numpy as np
import pytest
import tiny
import torch
import transformers
from scipy import stats
from tiny import one_generation, weights, writing
from trl import GRPOTrainer

from calibrant import advantage, fit, metrics, pipeline, reward
from calibrant.trl import Audit, CalibrantTrainer, Composed, Grpo, Mixed, Trac, shadow
from snippets import ROOT


def noisy(completions, **_):
    """It draws from all three global generators, so training shows any draw that they lose."""
    draws = (random.random() + np.random.random() + torch.rand(()).item() for _ in completions)
    return [each + next(draws) / 9 for each in tiny.share_of_a(completions)]


async def flaky(completions, **_):
    return [None if "cb" in text else len(text) / 6 for text in completions]


def logged(trainer):
    return {
        name.removeprefix("calibrant/audit/"): values[-1]
        for name, values in trainer._metrics["train"].items()
    }


def rows_of(folder):
    return [json.loads(line) for line in (folder / "audit.jsonl").read_text().splitlines()]


def eventful(folder, watched, rollouts=8):
    """A trainer with evaluation, accumulation, dropout, and every kind of reward."""
    torch.manual_seed(0)
    config = tiny.rotary_model().config
    config.num_labels = 1
    judge = transformers.AutoModelForSequenceClassification.from_config(config)
    judge.config._name_or_path = "models/graded"
    given = tiny.arguments(
        folder,
        max_steps=4,
        per_device_train_batch_size=rollouts,
        per_device_eval_batch_size=4,
        eval_strategy="steps",
        eval_steps=2,
        save_strategy="steps",
        save_steps=2,
    )
    trainer = GRPOTrainer(
        reward_funcs=[noisy, flaky, judge],
        reward_processing_classes=[None, None, tiny.tokenizer()],
        eval_dataset=given["train_dataset"],
        **given | {"model": tiny.rotary_model(attention_dropout=0.1)},
    )
    if watched:
        candidate = pipeline(
            reward.Outcome(), lambda reward: reward + random.random(), advantage.Rloo()
        )
        shadow(trainer, Audit([noisy], noisy, share=0.5, candidate=candidate, texts=True))
    return trainer


def ending(trainer, checkpoint=None):
    """The weights, the next draws, and the stock trainer's own logs but for its timings."""
    trainer.train(checkpoint)
    logs = [
        {name: value for name, value in each.items() if name.endswith(("loss", "reward", "norm"))}
        for each in trainer.state.log_history
    ]
    logs = [{name: each[name] for name in each if "calibrant" not in name} for each in logs]
    return weights(trainer).tolist(), noisy(["a"]), logs


@pytest.mark.by_trl_version
def test_it_changes_no_weight_and_no_draw_and_goes_on_from_a_checkpoint(tmp_path):
    folders = {False: tmp_path / "stock", True: tmp_path / "watched"}
    stock = ending(eventful(folders[False], watched=False))
    assert ending(unbroken := eventful(folders[True], watched=True)) == stock
    assert stock[0] != weights(eventful(tmp_path, watched=False)).tolist()
    written = rows_of(folders[True])
    assert [row["step"] for row in written] == sorted([0, 1, 2, 3] * 16)
    assert {tuple(row["signals"]) for row in written} == {("noisy", "flaky", "graded", "noisy_2")}

    resumed = eventful(folders[True], watched=True)
    with (folders[True] / "audit.jsonl").open("a") as killed:
        killed.write('{"step": 4, "gro')
    got = ending(resumed, str(folders[True] / "checkpoint-2"))
    assert got == ending(eventful(folders[False], False), str(folders[False] / "checkpoint-2"))
    assert [row["step"] for row in rows_of(folders[True])] == [row["step"] for row in written]
    assert resumed.audit._window.groups == unbroken.audit._window.groups == 16


def giving(**columns):
    """Reward functions with the same values in each of the four groups."""

    def function(name):
        made = lambda **_: columns[name] * 4  # noqa: E731
        made.__name__ = name
        return made

    return list(map(function, columns))


@pytest.mark.parametrize("kind", [GRPOTrainer, CalibrantTrainer])
def test_what_needs_no_labels_by_hand(tmp_path, kind):
    functions = giving(
        right=[1, 1, 0, 0], long=[0, 3, 1, 0], unused=[1, 0, None, 1], other=[None] * 4
    )
    given = tiny.arguments(tmp_path, reward_weights=[1, -0.5, 0, 1])
    trainer = kind(reward_funcs=functions, **given)
    shadow(trainer, Audit(candidate=pipeline(lambda right: right, advantage.DrGrpo())))
    one_generation(trainer)
    # The sums are 1, -0.5, -0.5 and 0. Their squares add up to 1.5, of which `right` gives 0.5.
    # Of the four pairs that `right` orders, `long` ties one, agrees on one and reverses two.
    wanted = {
        "right/advantage_share": 1 / 3,
        "long/advantage_share": 2 / 3,
        "right/disagrees": 2 / 3,
        "long/disagrees": 2 / 3,
        "unused/disagrees": 0,
        "unused/failed": 1 / 4,
        "other/failed": 0,
        "other/skipped": 1,
        "candidate/turned": 1 / 4,
        "candidate/zeroed": 0,
    }
    found = logged(trainer)
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    assert "unused/advantage_share" not in found
    assert [row["outvoted"] for row in rows_of(tmp_path)[:4]] == ["", "right", "", ""]


@pytest.mark.parametrize(
    "settings",
    [{}, {"scale_rewards": "batch"}, {"multi_objective_aggregation": "normalize_then_sum"}],
)
def test_the_shares_split_the_stock_advantages(tmp_path, settings):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(2, 4, 4)) * rng.exponential(size=(2, 4, 1))
    parts[0, 0, 1] = parts[0, 1] = parts[:, 2, 0] = np.nan
    functions = [lambda own=own, **_: own.ravel().tolist() for own in parts]
    given = tiny.arguments(tmp_path, reward_weights=[1, 0.3], **settings)
    trainer = GRPOTrainer(reward_funcs=functions, **given)
    shadow(trainer)
    advantages = one_generation(trainer)[1]["advantages"].double().view(4, 4).numpy()
    if "multi_objective_aggregation" in settings:
        with warnings.catch_warnings(action="ignore"):
            std = np.nanstd(parts, 2, ddof=1, keepdims=True)
            parts = (parts - np.nanmean(parts, 2, keepdims=True)) / (std + 1e-4)
    first, second = np.nan_to_num(parts) * [[[1]], [[0.3]]]
    explained = 0
    for own, total, got in zip(first, first + second, advantages, strict=True):
        own, total, got = (each[got != 0] for each in (own, total, got))
        explained += (own - own.mean()) @ got * got.std() / total.std()
    share = explained / (advantages**2).sum()
    found = [logged(trainer)[f"{name}/advantage_share"] for name in ("<lambda>", "<lambda>_2")]
    assert found == pytest.approx([share, 1 - share], abs=1e-5)


def test_a_timeout_and_rounding_are_told_apart(tmp_path):
    for values, zeroed in (([1, 1, 1, None], 1), ([0.3] * 4, 0), ([1, 1, 1, np.inf], 0)):
        functions = giving(verifier=values, style=[0.7] * 4)
        trainer = GRPOTrainer(reward_funcs=functions, **tiny.arguments(tmp_path))
        shadow(trainer, Audit(candidate=Grpo()))
        one_generation(trainer)
        assert logged(trainer)["candidate/zeroed"] == zeroed
        assert logged(trainer)["verifier/failed"] == (values[3] != values[0]) / 4


def test_with_labels_each_function_is_audited_and_mixed(tmp_path):
    """The judges are simulated. `climbing` is noise, which rises by 1 at step 4."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 2, (8, 32)).astype(float)
    scores = {"good": truth + rng.normal(0, 0.4, truth.shape), "climbing": rng.random(truth.shape)}
    scores["climbing"][4:] += 1
    scores = {name: each.astype("float32").astype(float) for name, each in scores.items()}
    labels = np.where(rng.random(truth.shape) < 0.7, truth, np.nan)

    def function(name, values):
        made = lambda trainer_state, **_: values[trainer_state.global_step].tolist()  # noqa: E731
        made.__name__ = name
        return made

    functions = list(itertools.starmap(function, (scores | {"check": labels}).items()))
    settings = {"max_steps": 8, "logging_steps": 8, "reward_weights": [0.2, 1, 0]}
    given = tiny.arguments(tmp_path, per_device_train_batch_size=16, **settings)
    given["train_dataset"] = given["train_dataset"].repeat(2)
    trainer = writing(GRPOTrainer(reward_funcs=functions, **given), ["a", "bb", "ccc"])
    candidate = pipeline(lambda good: good, advantage.DrGrpo())
    audit = shadow(trainer, Audit(verifier="check", candidate=candidate))
    trainer.train()
    found = {
        name.removeprefix("calibrant/audit/"): value
        for name, value in trainer.state.log_history[0].items()
    }
    signals, labels = {name: each.ravel() for name, each in scores.items()}, labels.ravel()
    mix, summed = fit.Mix(signals, labels, 4), 0.2 * signals["good"] + signals["climbing"]
    for name, judge in (signals | {"": summed}).items():
        wanted = metrics.audit(judge, labels, 4).group_auroc.value
        assert found[f"{name}/group_auroc".lstrip("/")] == pytest.approx(wanted)
    assert {name: found[f"{name}/mix_weight"] for name in signals} == mix.weights
    assert audit.mix.weights == mix.weights
    assert not any(name.startswith("check/") for name in found)

    def centred(values):
        return values - values.reshape(-1, 4).mean(1).repeat(4)

    for name, judge in (("mix", mix.predictions(signals, 4)), ("candidate", signals["good"])):
        turned = np.mean(centred(judge) * centred(summed) < 0)
        assert found[f"{name}/turned"] == pytest.approx(turned, abs=2 / 256)
    rows = rows_of(tmp_path)
    trained = [row["advantage"] for row in rows]
    lead = metrics.ranking_lead(centred(signals["good"]), trained, labels, 4).value
    assert found["candidate/ranking_lead"] == pytest.approx(lead)
    rise = scores["climbing"][4:].mean() - scores["climbing"][:4].mean()
    assert found["climbing/drift"] == pytest.approx(rise)
    halves = scores["climbing"].reshape(2, -1, 4).mean(2)
    welch = stats.ttest_ind(halves[1], halves[0], equal_var=False).confidence_interval()
    assert welch.low - 0.002 < found["climbing/drift_lower"] <= welch.low
    assert found["good/drift_lower"] < 0 < found["good/drift_upper"]
    assert not found["good/gaming_alarm"]
    assert [row["signals"]["good"] for row in rows] == signals["good"].tolist()
    np.testing.assert_equal(np.array([row["reward"] for row in rows], float), labels)
    # Each of the four prompts comes twice in a step.
    assert len({row["group"] for row in rows}) == len({row["group"] for row in rows[:32]}) == 8


def with_faults(folder, rollouts, watched=True):
    """On the first rank, the verifier fails at step 1, the judge at 2 and the candidate at 3.

    At step 4 a label is too large to audit, and at 5 the file cannot be written.
    """

    def failing_at(step):
        def function(completions, trainer_state, **_):
            now = trainer_state.global_step if trainer.accelerator.is_main_process else None
            if now == step:
                raise TimeoutError
            if (now, step) == (5, 1):
                (folder / "audit.jsonl").rename(folder / "earlier.jsonl")
                (folder / "audit.jsonl").mkdir()
            return [1e300 if (now, step) == (4, 1) else len(text) for text in completions]

        return function

    sizes = {"per_device_train_batch_size": rollouts, "gradient_accumulation_steps": 1}
    trainer = GRPOTrainer(reward_funcs=noisy, **tiny.arguments(folder, max_steps=6, **sizes))
    if watched:
        added = pipeline(lambda reward, bonus: reward + bonus, advantage.Rloo())
        candidate = Composed(added, columns={"bonus": failing_at(3)})
        shadow(trainer, Audit([failing_at(2)], failing_at(1), candidate=candidate))
    end, logs = ending(trainer), trainer.state.log_history[:6]
    if watched:
        assert [each["calibrant/audit/errors"] for each in logs] == [0, 1, 1, 1, 1, 1]
        tried = ["calibrant/audit/candidate/zeroed" in each for each in logs]
        assert tried == [True, True, True, False, False, True]
        assert logs[5]["calibrant/audit/labels"] == 5 * 12 - rollouts
    return end


def test_what_fails_in_an_audit_is_missing_and_training_goes_on(tmp_path, caplog):
    assert with_faults(tmp_path, 12) == with_faults(tmp_path / "stock", 12, watched=False)
    shown = [each.args[0] for each in caplog.records if each.name == "calibrant"]
    assert shown == ["verifier", "function", "candidate", "record", "file"]
    rows = [json.loads(line) for line in (tmp_path / "earlier.jsonl").read_text().splitlines()]
    assert {row["step"] for row in rows if row["reward"] is None} == {1}
    assert {row["step"] for row in rows if row["signals"]["function"] is None} == {2}


def test_a_numbered_name_is_not_another_functions(tmp_path):
    functions = [*giving(same=[1, 0, 0, 0]), *giving(same=[1, 1, 0, 0], same_2=[1, 1, 1, 0])]
    trainer = GRPOTrainer(reward_funcs=functions, **tiny.arguments(tmp_path))
    shadow(trainer)
    one_generation(trainer)
    assert rows_of(tmp_path)[2]["signals"] == {"same": 0, "same_3": 0, "same_2": 1}


SAVED = fit.Mix({"absent": [0, 1] * 10}, [0, 1] * 10, 2)


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("names chek, but the reward functions are: share_of_a", {"verifier": "chek"}),
        ("names chek", {"judge": ["share_of_a", "chek"]}),
        ("a model can be a reward function", {"judge": torch.nn.Identity()}),
        ("unexpected keyword argument 'prompts'", {"verifier": lambda completions: []}),
        ("argument: 'answer'", {"judge": [lambda answer, **_: answer]}),
        ("a candidate is a pipeline", {"candidate": Trac("a-name")}),
        ("runs no model", {"candidate": pipeline(reward.TeacherLogprob())}),
        ("needs the column judge", {"candidate": pipeline(reward.Judged(), advantage.Grpo())}),
        ("the mix names absent", {"candidate": Mixed(SAVED)}),
        ("not the file of an Audit", {"file": "notes.txt"}),
    ],
)
def test_an_audit_that_would_fail_is_refused_before_the_first_generation(tmp_path, words, settings):
    (tmp_path / "notes.txt").write_text("mine\n")
    trainer = GRPOTrainer(reward_funcs=tiny.share_of_a, **tiny.arguments(tmp_path))
    trainer._generate = pytest.fail
    with pytest.raises((TypeError, ValueError), match=words):
        shadow(trainer, Audit(**settings)) and trainer.train()
    assert (tmp_path / "notes.txt").read_text() == "mine\n"


def test_the_example_goes_from_shadow_to_audit_to_mix(tmp_path, monkeypatch):
    """A tiny model is never right, so its replies are made up: right, or out by 1 or by 10."""
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([*" 0123456789", "The answer is"])
    tokenizer.chat_template = "{{ messages[-1].content }}"
    for part in (tokenizer, tiny.rotary_model(vocab_size=len(tokenizer))):
        part.save_pretrained(tmp_path / "model")
    dice = random.Random(0)

    def reply(ids):
        had, more = map(int, re.findall(r"\d+", tokenizer.decode(ids)))
        answer = had + more + dice.choice([0, 0, 0, 1, 1, 10])
        return tokenizer.encode(f"{'b' * dice.randrange(3)}The answer is {answer}.")

    monkeypatch.setattr(
        GRPOTrainer, "_generate_single_turn", lambda _, ids, *__: ([*map(reply, ids)], None, None)
    )
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(ROOT / "examples/word_problems.py")["main"]
    main(["watched", "--shadow", "--model", "model", "--steps", "2", "--prompts", "10"])
    command = ["calibrant", "audit", "watched/audit.jsonl", "--save-mix", "mix.bin"]
    subprocess.run([sys.executable, "-m", *command], check=True)
    main(["mixed", "--mix", "mix.bin", "--model", "model", "--steps", "1", "--prompts", "4"])
    mix = fit.Mix.load(tmp_path / "mix.bin")
    assert max(mix.weights, key=mix.weights.get) == "last_digit"
    rows = rows_of(tmp_path / "mixed")
    signals = {name: [row["signals"][name] for row in rows] for name in mix.names}
    wanted = advantage.grpo(mix.predictions(signals, 4), 4, epsilon=1e-4).advantages
    assert [row["advantage"] for row in rows] == pytest.approx(wanted, abs=1e-3)


def on_fixed_rollouts(folder, rollouts):
    """The audit's logs of 12 rollouts a step, however they are split."""
    sizes = {"per_device_train_batch_size": rollouts, "gradient_accumulation_steps": 1}
    given = tiny.arguments(folder, shuffle_dataset=False, max_steps=5, **sizes)
    trainer = GRPOTrainer(reward_funcs=[flaky, tiny.share_of_a], **given)
    verifier = lambda completions, **_: [float("aa" in text) for text in completions]  # noqa: E731
    shadow(trainer, Audit(verifier=verifier, candidate=Grpo(), texts=True))
    writing(trainer, ["a", "bcaab", "", "cb", "c", "aaaa", "bb"]).train()
    return [
        {name: value for name, value in each.items() if "calibrant" in name}
        for each in trainer.state.log_history
    ]


def check_on_two_ranks(folder):
    """A part of the one test that starts two ranks. Groups of four lie on both."""
    stock, watched = (ending(eventful(folder / str(each), each, 3)) for each in (False, True))
    assert stock == watched
    with_faults(folder / "faults", 6)
    return on_fixed_rollouts(folder / "ranks", 6)
