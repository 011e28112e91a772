"""CalibrantTrainer's updates against the stock trainer's, and what becomes of each setting."""

import dataclasses
import functools
import math
import types

import plain
import pytest
import tiny
import torch
from peft import LoraConfig
from transformers import TrainingArguments
from trl import GRPOConfig, GRPOTrainer
from trl.trainer import utils

from calibrant import advantage, objective, pipeline, reward
from calibrant.trl import (
    ActiveLabels,
    CalibrantTrainer,
    Composed,
    Rlpr,
    Teacher,
    Trac,
    Turns,
    _settings,
    _trainer,
)

#: With two passes over each generation, the second has ratios that are not 1.
MOVING = {"num_iterations": 2, "max_steps": 2, "optim": "sgd", "learning_rate": 0.3}
SEQUENCE = {"importance_sampling_level": "sequence"}


def trained(kind, folder, settings, model=tiny.rotary_model, sampler=None, **more):
    model().save_pretrained(folder / "model")
    given = tiny.arguments(folder, **MOVING | settings) | {"model": str(folder / "model")}
    trainer = kind(reward_funcs=tiny.share_of_a, **given, **more)
    if sampler is not None:
        sampler(trainer)
    start = tiny.weights(trainer)
    trainer.train()
    return tiny.weights(trainer) - start, trainer.state.log_history[1]


def assert_like_stock(folder, monkeypatch, settings, **more):
    wanted, stock_log = trained(GRPOTrainer, folder, settings, **more)
    monkeypatch.delattr(utils, "_ChunkedLogProbFunction")
    got, log = trained(CalibrantTrainer, folder, settings, **more)
    plain.assert_near(got, wanted.double(), 2e-4)
    for name in stock_log.keys() - {"step_time"}:
        assert log[name] == pytest.approx(stock_log[name], rel=1e-3, abs=1e-5), name


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 0.05, "epsilon_high": 0.1, "delta": 1.15, "entropy_coef": 0.1},
        {"loss_type": "grpo", "beta": 0.5, "off_policy_mask_threshold": 0.01},
        {"loss_type": "grpo", "epsilon": 0.02, **SEQUENCE},
        {"loss_type": "bnpo", "beta": 0.5, "use_bias_correction_kl": False, **SEQUENCE},
        {"loss_type": "dr_grpo", "mask_truncated_completions": True},
        {"loss_type": "luspo", "gradient_checkpointing": True, **SEQUENCE},
        {"loss_type": "cispo", "epsilon_high": 1.1, "steps_per_generation": 1, "num_iterations": 3},
        {"loss_type": "sapo", "sapo_temperature_neg": 3, "pad_to_multiple_of": None},
        {"use_adaptive_entropy": True, "entropy_coef": 0.2, "entropy_target": 9},
        # These take TRL's formula, on Calibrant's log-probs.
        {"loss_type": "vespo"},
        {"loss_type": "grpo", "entropy_coef": 0.1},
        {"top_entropy_quantile": 0.5},
    ],
    ids=str,
)
def test_updates_and_logs_equal_the_stock_trainers(tmp_path, monkeypatch, settings):
    assert_like_stock(tmp_path, monkeypatch, {"pad_to_multiple_of": 4} | settings)


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("Gemma2", {"final_logit_softcapping": 0.5, "head_dim": 8}),
        ("Cohere", {"logit_scale": 0.4}),
        ("Granite", {"logits_scaling": 0.3}),
    ],
)
@pytest.mark.by_trl_version
def test_other_heads_under_lora(tmp_path, monkeypatch, family, own):
    model = functools.partial(tiny.rotary_model, family, **own)
    lora = LoraConfig(target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    assert_like_stock(
        tmp_path,
        monkeypatch,
        {"beta": 0.1, "cast_lm_head_to_fp32": family == "Granite"},
        model=model,
        peft_config=lora,
    )


@pytest.mark.parametrize("mode", ["token_truncate", "sequence_mask"])
@pytest.mark.by_trl_version
def test_a_simulated_vllms_weights_and_supports(tmp_path, monkeypatch, mode):
    def sampler(trainer):
        rows = [[2, 3, 2, 1], [4, 1], [2, 2, 2, 2, 1], [3, 2, 1]] * 4
        logprobs = [[-0.5 - token / 4 for token in row] for row in rows]
        supports = [
            [[token, 5, 0][: 2 + place % 2] for place, token in enumerate(row)] for row in rows
        ]
        trainer._generate_single_turn = lambda *_, **__: (rows, logprobs, supports)
        trainer.use_vllm, trainer.vllm_generation = True, types.SimpleNamespace(sleep=lambda: None)

    settings = {"vllm_importance_sampling_mode": mode, "vllm_importance_sampling_clip_min": 0.7}
    assert_like_stock(tmp_path, monkeypatch, settings, sampler=sampler)


@pytest.mark.by_trl_version
def test_the_geometric_mask(tmp_path):
    """Against the stock trainer, which is given the mask and the weights in its advantages."""
    rows, shifts = (
        [[2, 3, 2, 1], [4, 1], [2, 2, 2, 2, 1], [3, 2, 1]] * 4,
        [0.1, 0.3, 0.15, -0.4] * 4,
    )

    def simulate_vllm(trainer):
        def generate(prompt_ids, *_, **__):
            own = [
                tiny.logprobs_after(trainer.model, *pair)[0]
                for pair in zip(prompt_ids, rows, strict=True)
            ]
            sampled = [(row - shift).tolist() for row, shift in zip(own, shifts, strict=True)]
            sampled[2][0] = math.nan
            return rows, sampled, None

        trainer._generate_single_turn = generate
        trainer.use_vllm, trainer.vllm_generation = True, types.SimpleNamespace(sleep=lambda: None)

    weights = torch.tensor(
        [0.1, -math.inf, 0.12, -math.inf] + [0.1, -math.inf, 0.15, -math.inf] * 3
    ).exp()

    class Weighted(GRPOTrainer):
        def _generate_and_score_completions(self, inputs):
            output = super()._generate_and_score_completions(inputs)
            return output | {"advantages": output["advantages"] * weights}

    once = {"num_iterations": 1, "max_steps": 1, "vllm_importance_sampling_correction": False}
    wanted, _ = trained(Weighted, tmp_path, once, sampler=simulate_vllm)
    geometric = once | {
        "vllm_importance_sampling_correction": True,
        "vllm_importance_sampling_mode": "geometric_mask",
        "vllm_importance_sampling_clip_min": 0.8,
        "vllm_importance_sampling_clip_max": 1.2,
    }
    got, _ = trained(CalibrantTrainer, tmp_path, geometric, sampler=simulate_vllm)
    plain.assert_near(got, wanted.double(), 2e-4)
    for words, more, sampler in [
        ("needs use_vllm", {}, None),
        ("no geometric sampler weights", {"top_entropy_quantile": 0.5}, simulate_vllm),
    ]:
        with pytest.raises(ValueError, match=words):
            trained(CalibrantTrainer, tmp_path, geometric | more, sampler=sampler)


def test_a_ratio_by_sequence_keeps_credit_by_token(tmp_path):
    by_token = tiny.update_on_fixed_rollouts(tmp_path, ({"loss_type": "grpo"}, None), 16, 1)
    plain.assert_near(
        tiny.update_on_fixed_rollouts(tmp_path, tiny.LOSSES["gspo"], 16, 1), by_token.double(), 1e-5
    )
    with pytest.raises(ValueError, match=r"top_entropy_quantile needs .* mean advantage"):
        tiny.update_on_fixed_rollouts(
            tmp_path, ({"top_entropy_quantile": 0.5, **SEQUENCE}, None), 16, 1
        )


@pytest.mark.by_trl_version
def test_an_objective_takes_the_place_of_the_loss_type(tmp_path):
    wanted, _ = trained(GRPOTrainer, tmp_path, {"loss_type": "sapo", "beta": 0.5})
    got, _ = trained(CalibrantTrainer, tmp_path, {"beta": 0.5}, objective=objective.Sapo())
    plain.assert_near(got, wanted.double(), 2e-4)


@pytest.mark.by_trl_version
def test_every_setting_is_classed_once():
    assert sorted(_settings.CLASSED) == sorted(
        each.name
        for each in dataclasses.fields(GRPOConfig)
        if each.init and each.name not in TrainingArguments.__dataclass_fields__
    )


def test_a_setting_that_is_newer_than_the_adapter_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(_settings, "CLASSED", set(_settings.CLASSED) - {"top_k"})
    with pytest.raises(ValueError, match="top_k is set, but is newer"):
        CalibrantTrainer(reward_funcs=tiny.share_of_a, **tiny.arguments(tmp_path, top_k=3))


def test_a_gpu_needs_a_build_for_it_before_the_model_is_loaded(monkeypatch):
    monkeypatch.setattr(GRPOTrainer, "__init__", lambda *_, **__: pytest.fail("TRL has begun"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(_trainer, "has_cuda", False)
    with pytest.raises(RuntimeError, match=r"built for the CPU.*CUDAARCHS=native pip install"):
        CalibrantTrainer("a model", tiny.share_of_a)


@pytest.mark.parametrize(
    ("words", "settings", "more"),
    [
        ("scale_rewards is 'batch', but Rlpr", {"scale_rewards": "batch"}, {"method": Rlpr()}),
        (
            "scale_rewards is 'none', but advantage.Grpo scales",
            {"scale_rewards": "none"},
            {"method": pipeline(advantage.Grpo())},
        ),
        (
            "multi_objective_aggregation is",
            {"multi_objective_aggregation": "normalize_then_sum"},
            {"method": ActiveLabels(print)},
        ),
        ("epsilon is set, but the objective", {"epsilon": 0.1}, {"objective": objective.Gmpo()}),
        ("set the config's beta", {}, {"objective": objective.Ppo(kl_weight=0.1)}),
        (
            "top_entropy_quantile needs TRL's own loss",
            {"top_entropy_quantile": 0.2},
            {"objective": objective.Dppo()},
        ),
        ("needs the column judge", {}, {"method": pipeline(reward.Judged(), advantage.Grpo())}),
        ("needs the column grade", {}, {"method": pipeline(lambda grade: grade, advantage.Grpo())}),
        ("a pipeline needs an estimator", {}, {"method": pipeline(reward.Outcome())}),
        (
            "no stage reads `reward`",
            {},
            {
                "method": Composed(
                    pipeline(reward.Judged(), advantage.Grpo()), columns={"judge": print}
                )
            },
        ),
        ("no column 'answer'", {}, {"method": Rlpr(reference_column="answer")}),
        ("Gmpo needs one", {}, {"method": Trac(tiny.model(1)), "objective": objective.Gmpo()}),
        ("argument: 'answer'", {}, {"method": ActiveLabels(lambda answer, **_: answer)}),
        ("argument: 'turn'", {}, {"method": Turns(lambda turn_text, turn, **_: turn)}),
        ("no column 'hint'", {}, {"method": Trac(Teacher(prompt="hint"))}),
        ("teacher has 500 tokens", {}, {"method": Trac(tiny.model(1, 500))}),
        (
            "a penalty gives no pass rate",
            {"reward_weights": [-1]},
            {"method": Trac(tiny.model(1), pass_rate_column="unknown_rate")},
        ),
        (
            "every token its rollout's mean advantage",
            {"top_entropy_quantile": 0.2, "importance_sampling_level": "sequence"},
            {"method": Trac(tiny.model(1))},
        ),
        ("must be a Method", {}, {"method": Trac}),
        (
            "divides by max_completion_length",
            {"loss_type": "dr_grpo", "max_completion_length": None},
            {},
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_the_first_generation(
    tmp_path, monkeypatch, words, settings, more
):
    monkeypatch.setattr(GRPOTrainer, "_generate", lambda *_: pytest.fail("it generated"))
    with pytest.raises((ValueError, TypeError), match=words):
        CalibrantTrainer(
            reward_funcs=tiny.share_of_a, **more, **tiny.arguments(tmp_path, **settings)
        ).train()
