"""RLPR's splice, cue, baseline, format and reward."""

import pytest
import tiny
import torch
from tiny import logprobs_after, one_generation
from transformers import AutoTokenizer

from calibrant import reward
from calibrant.trl import CalibrantTrainer, Composed, Rlpr, _rlpr, _splice

TAGS = ("<think>", "</think>", "<answer>", "</answer>")


def mean_probability(model, context, reference):
    encode = tiny.tokenizer().encode
    return logprobs_after(model, encode(context), encode(reference))[0].exp().mean().item()


@pytest.mark.parametrize("special", [False, True])
def test_the_reward_is_the_references_gain_after_one_cue(tmp_path, special):
    given = tiny.arguments(tmp_path, scale_rewards="none")
    if special:
        given["processing_class"].add_special_tokens({"additional_special_tokens": ["="]})
    trainer = tiny.writing(
        CalibrantTrainer(method=Rlpr("="), **given), ["bb=c", "=", "abc", "a=b=c"]
    )
    rows, output = one_generation(trainer)
    rewards = []
    for row in rows[::4]:
        baseline, *cued = (
            mean_probability(trainer.model, row["prompt"] + text, row["reference"])
            for text in ("", "bb=", "=")
        )
        rewards.append([*(0.9 * max(each - baseline, 0) + 0.1 for each in cued), 0, 0])
    wanted = torch.tensor(rewards)
    assert wanted.max() > 0.11
    torch.testing.assert_close(
        output["advantages"], (wanted - wanted.mean(1, keepdim=True)).ravel()
    )
    logged = trainer._metrics["train"]
    assert logged["reward"] == logged["rewards/Rlpr/mean"] == pytest.approx([wanted.mean().item()])
    assert logged["calibrant/answer_cue"] == [0.5]


@pytest.mark.parametrize("evaluates_first", [False, True])
def test_every_baseline_is_from_before_training(tmp_path, evaluates_first):
    given = tiny.arguments(
        tmp_path, max_steps=4, per_device_train_batch_size=4, gradient_accumulation_steps=1
    )
    trainer = tiny.writing(CalibrantTrainer(method=Rlpr("="), **given), ["b=", "a", "cc=a"])
    if evaluates_first:
        trainer.evaluate(given["train_dataset"].select([0, 1]))
    trainer.train()
    wanted = [
        mean_probability(tiny.model(), row["prompt"], row["reference"])
        for row in given["train_dataset"]
    ]
    assert sorted(trainer.method.state_dict()["baselines"].values()) == pytest.approx(
        sorted(wanted)
    )
    assert mean_probability(trainer.model, "a=", "a") != pytest.approx(wanted[0], abs=1e-3)


def test_a_pipeline_refuses_the_settings_that_it_would_ignore():
    with pytest.raises(TypeError, match="Rlpr only scores"):
        Composed(reward.ReferenceProbability(), reference=Rlpr("=", format_weight=0.9))


def test_a_cue_that_never_comes_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="first 16 rollouts has the answer_cue '<answer>'"):
        one_generation(CalibrantTrainer(method=Rlpr(), **tiny.arguments(tmp_path)))
    # These prompts hold the cue, so the policy gets some time.
    monkeypatch.setattr(_rlpr, "_PATIENCE", 32)
    trainer = tiny.writing(CalibrantTrainer(method=Rlpr("="), **tiny.arguments(tmp_path)), ["a"])
    one_generation(trainer)
    with pytest.raises(ValueError, match="first 32 rollouts"):
        one_generation(trainer)
    one_generation(tiny.writing(trainer, ["a="]))
    assert not one_generation(tiny.writing(trainer, ["a"]))[1]["advantages"].any()


@pytest.mark.parametrize(
    ("cue", "completion", "reference", "ending", "scored"),
    [
        ("Answer: ", "Hm. Answer: Rome", "Paris", "Hm. Answer:", ["ĠParis"]),
        ("Answer:", "Answer:\nRome", "Paris", "Answer:\n", ["Paris"]),
        ("<answer>", "<answer>7</answer>", "42", "<answer> ", ["4", "2"]),
        ("<|im_start|>", "a<|im_start|>b", "c", "a<|im_start|>", ["Ġc"]),
    ],
)
def test_the_splice_on_a_chat_models_tokenizer(cue, completion, reference, ending, scored):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": f"Say {cue}"}], add_generation_prompt=True, tokenize=False
    )
    context, target = _splice.spliced(
        tokenizer, prompt + _splice.through_cue(completion, cue), reference
    )
    assert tokenizer.decode(context) == prompt + ending
    assert tokenizer.convert_ids_to_tokens(target) == scored


def test_the_format_is_each_tag_once_and_in_order():
    good = "<think>a</think> <answer>b</answer>"
    assert _splice.in_format("Use <think> tags.", good, TAGS)
    assert _splice.in_format("assistant\n<think>\n", good.removeprefix("<think>"), TAGS)
    for bad in (
        good + "</answer>",
        good.removesuffix("</answer>"),
        "<answer><think></think></answer>",
    ):
        assert not _splice.in_format("", bad, TAGS)


def test_ten_words_ten_times_lose_a_point(tmp_path):
    ten = " ".join("abcdefghij") + " "
    assert [_splice.repeats(ten * times) for times in (9, 10)] == [False, True]
    given = tiny.arguments(tmp_path, scale_rewards="none")
    trainer = tiny.writing(
        CalibrantTrainer(method=Rlpr("=", format_weight=1), **given), ["=", "=", "a=", "a"]
    )
    trainer._tokenizer.batch_decode = lambda rows, **_: [ten * 10 * (2 in row) for row in rows]
    assert one_generation(trainer)[1]["advantages"][:4].tolist() == [0.5, 0.5, -0.5, -0.5]
