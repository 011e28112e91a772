"""Each kind of model trains on its own log-probs, or is refused."""

import pytest
import tiny
import torch
from peft import LoraConfig

from calibrant.trl import CalibrantTrainer, Rlpr, _scoring, _trial


def with_a_cap_that_hardly_shows():
    model = tiny.rotary_model()
    model.lm_head.weight.data *= 1e-3
    model.lm_head.register_forward_hook(lambda _, __, logits: 30 * torch.tanh(logits / 30))
    return model


def with_a_bias_that_is_still_zero():
    model = tiny.rotary_model()
    model.shift = torch.nn.Parameter(torch.zeros(6))
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + model.shift)
    return model


def with_a_token_ruled_out():
    """As Chameleon rules out its image tokens."""
    model, first = tiny.rotary_model(), torch.tensor([0])
    model.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, first, torch.finfo(logits.dtype).min)
    )
    return model


def for_left_padding_only():
    """It takes all padding to be in front, as some sparse attentions do."""

    def sort_the_mask(_, given, named):
        if named.get("attention_mask") is not None:
            named["attention_mask"] = named["attention_mask"].sort().values

    model = tiny.rotary_model()
    model.model.register_forward_pre_hook(sort_the_mask, with_kwargs=True)
    return model


def rwkv():
    return tiny.rotary_model("Rwkv", num_hidden_layers=2)


#: Each with whether the fused head fits it, whether it minds padding, and any other side.
KINDS = {
    "absolute positions": (tiny.model, True, False),
    "a cap in the config": (
        lambda: tiny.rotary_model("Gemma2", final_logit_softcapping=0.5, head_dim=8),
        True,
        False,
    ),
    "a scale in the config": (
        lambda: tiny.rotary_model("Granite", logits_scaling=0.3),
        True,
        False,
    ),
    "a router": (lambda: tiny.rotary_model("Mixtral", num_local_experts=2), True, False),
    "left padding only": (for_left_padding_only, True, False, "left"),
    "no mask": (rwkv, True, True),
    "a cap under another key": (
        lambda: tiny.rotary_model("RecurrentGemma", block_types=["attention"], logits_soft_cap=0.5),
        False,
        False,
    ),
    "a scale that the wrapper ignores": (
        lambda: tiny.vision_model(tiny.rotary_model("Granite", logits_scaling=0.3).config),
        False,
        False,
    ),
    "a layer before the head": (lambda: tiny.rotary_model("Bert", is_decoder=True), False, False),
    "a token ruled out": (with_a_token_ruled_out, False, False),
    "a cap that hardly shows": (with_a_cap_that_hardly_shows, False, False),
    "a bias that is still zero": (with_a_bias_that_is_still_zero, False, False),
}


def made(folder, model, peft_config=None, **settings):
    given = tiny.arguments(folder, disable_dropout=True, **settings) | {"model": model}
    return CalibrantTrainer(reward_funcs=tiny.share_of_a, peft_config=peft_config, **given)


def assert_trains_on_its_own_logits(trainer):
    """The loss's gradient, against one from the model's own forward on each rollout alone."""
    output = tiny.one_generation(tiny.writing(trainer, ["a", "bcaab", "", "cab", "aaaa"]))[1]
    trainer.current_gradient_accumulation_steps = trainer.args.steps_per_generation
    trainer.router_aux_loss_coef = 0
    loss, wanted = trainer._compute_loss(trainer.model, output), 0
    for prompt, completion, advantage in zip(
        tiny.unpadded(output, "prompt"),
        tiny.unpadded(output, "completion"),
        output["advantages"],
        strict=True,
    ):
        logits = trainer.model(
            input_ids=torch.tensor([prompt + completion]), use_cache=False
        ).logits
        logprobs = (logits[0, len(prompt) - 1 : -1].double() / 0.8).log_softmax(-1)
        wanted -= advantage * logprobs[range(len(completion)), completion].sum()
    trained = [each for each in trainer.model.parameters() if each.requires_grad]
    got, wanted = (
        torch.cat(
            [part.ravel() for part in torch.autograd.grad(each, trained, materialize_grads=True)]
        )
        for each in (loss, wanted / output["completion_mask"].sum())
    )
    assert (got - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_head_gives_the_models_own_gradient(tmp_path, kind):
    model, *findings = KINDS[kind]
    trainer = made(tmp_path, model())
    assert_trains_on_its_own_logits(trainer)
    assert _trial.tried(trainer.model) == _trial.Findings(*findings)
    contexts, targets = [[2, 5], [3, 4, 4, 5]], [[4, 2, 1], [1]]
    stats, mask = _scoring.score(trainer.model, contexts, targets, 0.8, 2)
    wanted = [
        tiny.logprobs_after(trainer.model, *pair)[0] for pair in zip(contexts, targets, strict=True)
    ]
    torch.testing.assert_close(stats.logprob[mask == 1], torch.cat(wanted).float())


def test_trainable_tokens_are_trained_through_a_tied_head(tmp_path):
    lora = LoraConfig(target_modules=["q_proj"], trainable_token_indices=[2], task_type="CAUSAL_LM")
    assert_trains_on_its_own_logits(
        made(tmp_path, tiny.rotary_model(tie_word_embeddings=True), lora)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_rounding_does_not_change_which_head_is_used(kind):
    model, fused, *_ = KINDS[kind]
    assert _trial.tried(model().bfloat16()).fused == fused


@pytest.mark.by_trl_version
def test_a_model_that_minds_padding_samples_without(tmp_path):
    trainer = made(tmp_path, rwkv())
    prompts = []
    trainer._tried(trainer.model)
    trainer.model.rwkv.embeddings.register_forward_pre_hook(
        lambda _, ids: prompts.extend(ids[0].tolist())
    )
    tiny.one_generation(trainer)
    assert sorted(ids for ids in prompts if len(ids) > 1) == sorted(
        4 * tiny.tokenizer()(tiny.PROMPTS)["input_ids"]
    )
    trainer._is_sharded = True
    with pytest.raises(ValueError, match="padding on the left changes the logits of Rwkv"):
        tiny.one_generation(trainer)


@pytest.mark.parametrize(
    ("family", "causal", "words"),
    [("Bert", False, "is not causal"), ("Roberta", True, "positions that `generate` gives")],
)
def test_a_model_whose_samples_cannot_be_scored_is_refused(tmp_path, family, causal, words):
    with pytest.raises(ValueError, match=words):
        made(tmp_path, tiny.rotary_model(family, is_decoder=causal)).train()


@pytest.mark.by_trl_version
def test_baselines_are_scored_on_the_prompts_that_trl_makes(tmp_path):
    """TRL 1.20 adds a second start token to a prompt that has one, and 1.21 does not."""
    given = tiny.arguments(tmp_path) | {"processing_class": tiny.starting_tokenizer()}
    given["train_dataset"] = given["train_dataset"].map(lambda row: {"prompt": "c" + row["prompt"]})
    trainer = tiny.writing(CalibrantTrainer(method=Rlpr("="), **given), ["b=", "a"])
    trainer.train()
    assert len(trainer.method.state_dict()["baselines"]) == len(tiny.PROMPTS)
