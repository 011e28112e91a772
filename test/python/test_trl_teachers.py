"""Teachers in the process: their prompts, tokenizers, pass rates and cost."""

import dataclasses
import math

import numpy as np
import pytest
import tiny
import torch
from tiny import logprobs_after, one_generation, unpadded
from tokenizers import Tokenizer, decoders, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from calibrant.trl import CalibrantTrainer, Teacher, Trac, _alignment, _sampling, teacher_pass_rates


class Seeing(Trac):
    def advantages(self, step, **observed):
        self.step, self.seen = step, observed
        return super().advantages(step, **observed)


def taught(
    folder, teacher, texts=None, rewards=tiny.share_of_a, column="teacher_pass_rate", **settings
):
    method = Seeing(teacher, pass_rate_column=column)
    trainer = CalibrantTrainer(
        reward_funcs=rewards, method=method, **tiny.arguments(folder, **settings)
    )
    rows, output = one_generation(trainer if texts is None else tiny.writing(trainer, texts))
    return trainer, rows, output, method.seen


def test_the_student_shown_the_reference_is_a_teacher(tmp_path):
    teacher = Teacher(prompt=lambda row: f"{row['reference']}={row['prompt']}")
    trainer, rows, output, seen = taught(tmp_path, teacher)
    for row, completion, got in zip(
        rows, unpadded(output, "completion"), seen["teacher_logprobs"], strict=True
    ):
        context = tiny.tokenizer().encode(f"{row['reference']}={row['prompt']}")
        torch.testing.assert_close(
            got[: len(completion)], logprobs_after(trainer.model, context, completion)[0].float()
        )


def merging_tokenizer():
    vocabulary = {token: i for i, token in enumerate(["=", "c", "<end>", "b", "a", "ab"])}
    core = Tokenizer(models.BPE(vocabulary, [("a", "b")]))
    core.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")


def test_another_tokenizer_is_aligned_on_the_text(tmp_path):
    teacher = tiny.model(1)
    trainer, _, _, seen = taught(tmp_path, Teacher(teacher, tokenizer=merging_tokenizer()), ["abc"])
    own = logprobs_after(trainer.model, [2, 5], [2, 3, 4, 1])[0]
    (ab, c, end), entropy = logprobs_after(teacher, [4, 0], [5, 1, 2])
    wanted = torch.stack([*(ab * own[:2] / own[:2].sum()), c, end])
    torch.testing.assert_close(seen["teacher_logprobs"][0, :4], wanted.float())
    torch.testing.assert_close(seen["teacher_entropy"][0, :4], entropy[[0, 0, 1, 2]].float())


def test_real_tokenizers_agree_on_every_span_of_awkward_text():
    student, teacher = map(
        AutoTokenizer.from_pretrained,
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"),
    )
    text = " naïve 猫 🙂 costs 12345,\n\n  doesn't it?"
    completion = student.encode(text)
    retold = _alignment.Retold.of(
        student, student.encode("Well"), completion, teacher, teacher.encode("Well"), None
    )
    spans = [
        (student.decode(completion[ours]), teacher.decode(retold.tokens[theirs]))
        for ours, theirs in retold.spans
    ]
    assert all(ours == theirs for ours, theirs in spans)
    assert "".join(ours for ours, _ in spans) == text
    assert len(spans) > 10
    shared = retold.shared_out(
        -np.arange(len(completion)), -np.ones(len(retold.tokens)), np.ones(len(retold.tokens))
    )
    assert shared[0].sum() == pytest.approx(-len(retold.tokens))


def test_a_teachers_own_end_token_stands_for_the_students(tmp_path):
    teacher = tiny.model(1)
    seen = taught(tmp_path, Teacher(teacher, end_token="="), ["b"])[3]
    torch.testing.assert_close(
        seen["teacher_logprobs"][0, :2], logprobs_after(teacher, [2, 5], [3, 5])[0].float()
    )


def test_another_vocabulary_is_refused_and_a_padded_one_is_not(tmp_path):
    assert taught(tmp_path, tiny.model(1, 64))[3]["teacher_logprobs"][:, 0].isfinite().all()
    with pytest.raises(ValueError, match="teacher has 500 tokens, but the tokenizer 6"):
        taught(tmp_path, tiny.model(1, 500))
    for part in (tiny.model(1), merging_tokenizer()):
        part.save_pretrained(tmp_path / "other")
    with pytest.raises(ValueError, match="is not the student's"):
        taught(tmp_path, type(tiny.model()).from_pretrained(tmp_path / "other"))
    by_name, given = (
        taught(tmp_path, each)[3]["teacher_logprobs"]
        for each in (str(tmp_path / "other"), Teacher(tiny.model(1), tokenizer=merging_tokenizer()))
    )
    torch.testing.assert_close(by_name, given, equal_nan=True)


def test_a_head_that_the_config_does_not_describe(tmp_path):
    teacher = tiny.model(1)
    teacher.lm_head.register_forward_hook(lambda _, __, logits: 3 * logits)
    seen = taught(tmp_path, teacher, ["ca"])[3]
    torch.testing.assert_close(
        seen["teacher_logprobs"][0, :3], logprobs_after(teacher, [2, 5], [4, 2, 1])[0].float()
    )


@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.by_trl_version
def test_trac_adds_only_the_teachers_pass_unless_dropout_spoils_the_sampling(tmp_path, dropout):
    given, teacher = tiny.arguments(tmp_path), tiny.model(1)
    given["model"].transformer.drop.p = dropout
    method = Seeing(teacher)
    trainer = CalibrantTrainer(reward_funcs=tiny.share_of_a, method=method, **given)
    one_generation(trainer)
    rows, logits = {teacher: 0, trainer.model: 0}, []
    for model in rows:
        model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output.shape[1]))
        model.transformer.register_forward_hook(
            lambda _, __, output, model=model: rows.update(
                {model: rows[model] + len(output[0]) * (output.past_key_values is None)}
            )
        )
    _, output = one_generation(trainer)
    assert list(rows.values()) == [16, 16 * (dropout > 0)]
    assert set(logits) == {1}
    for prompt, completion, got in zip(
        unpadded(output, "prompt"),
        unpadded(output, "completion"),
        method.seen["logprobs"],
        strict=True,
    ):
        torch.testing.assert_close(
            got[: len(completion)],
            logprobs_after(trainer.model.eval(), prompt, completion)[0].float(),
        )


@pytest.mark.parametrize("source", ["old_per_token_logps", "sampling_per_token_logps"])
def test_logprobs_that_the_trainer_has_are_not_scored_again(tmp_path, source):
    given, method = tiny.arguments(tmp_path, temperature=1.0), Seeing(tiny.model(1))
    trainer = CalibrantTrainer(reward_funcs=tiny.share_of_a, method=method, **given)
    one_generation(trainer)
    trainer.use_vllm, known = True, -torch.rand(method.step.mask.shape)
    step = dataclasses.replace(method.step, _stock={source: known}, _recorded={})
    assert torch.equal(method.observe(step)["logprobs"], known)


def test_pass_rates_are_estimated_once_with_the_trainers_sampling(tmp_path):
    asked = []

    def starts_with_a(completions, **_):
        asked.append(len(completions))
        return [text.startswith("a") for text in completions]

    model = tiny.model(1)
    teacher = Teacher(model, samples=1000)
    trainer, _, output, seen = taught(
        tmp_path,
        teacher,
        rewards=starts_with_a,
        pass_rates=None,
        temperature=0.4,
        max_completion_length=1,
    )
    wanted = [
        logprobs_after(model, prompt, [2], 0.4)[0].exp().item()
        for prompt in unpadded(output, "prompt")
    ]
    assert seen["teacher_pass_rate"] == pytest.approx(wanted, abs=3.5 * math.sqrt(0.25 / 1000))
    assert torch.equal(one_generation(trainer)[1]["completion_ids"], output["completion_ids"])
    assert asked == [16, 4000, 16]
    with pytest.raises(ValueError, match="needs rewards from 0 to 1"):
        taught(
            tmp_path,
            model,
            rewards=lambda completions, **_: [2] * len(completions),
            pass_rates=None,
        )


def test_a_pass_rate_is_of_its_row_and_an_outage_is_not_kept(tmp_path):
    down = [True]

    def verifier(reference, **_):
        return [None if down else float(each == "a") for each in reference]

    given = tiny.arguments(tmp_path, pass_rates=None)
    given["train_dataset"] = given["train_dataset"].map(lambda _: {"prompt": "a="})
    method = Seeing(Teacher(tiny.model(1), verifier=verifier))
    trainer = CalibrantTrainer(reward_funcs=tiny.share_of_a, method=method, **given)
    one_generation(trainer)
    assert (method.seen["teacher_pass_rate"], method.state_dict()) == ([0] * 16, {})
    down.clear()
    rows, _ = one_generation(trainer)
    assert method.seen["teacher_pass_rate"] == [row["reference"] == "a" for row in rows]


@pytest.mark.parametrize(("column", "dropped"), [("pass_rat", False), ("teacher_pass_rate", True)])
def test_pass_rates_that_were_meant_to_be_given_are_not_estimated(tmp_path, column, dropped):
    method = Trac(tiny.model(1), pass_rate_column=column)
    given = tiny.arguments(tmp_path, remove_unused_columns=dropped)
    with pytest.raises(ValueError, match="the dataset has no column"):
        CalibrantTrainer(reward_funcs=tiny.share_of_a, method=method, **given).train()


def test_guidance_does_not_spoil_the_students_logprobs(tmp_path):
    seen = taught(tmp_path, tiny.model(), generation_kwargs={"guidance_scale": 2})[3]
    torch.testing.assert_close(seen["logprobs"][:, 0], seen["teacher_logprobs"][:, 0])


def test_the_students_own_object_is_no_teacher(tmp_path):
    given = tiny.arguments(tmp_path)
    trainer = CalibrantTrainer(reward_funcs=tiny.share_of_a, method=Trac(given["model"]), **given)
    with pytest.raises(TypeError, match="the student's own object"):
        one_generation(trainer)


@pytest.mark.parametrize(
    "batch",
    [{"pixel_values": torch.zeros(1)}, {"images": [[], ["a picture"]]}],
    ids=["1.20", "1.21"],
)
@pytest.mark.by_trl_version
def test_images_are_refused(tmp_path, batch):
    method = taught(tmp_path, tiny.model(1))[0].method
    method.observe(dataclasses.replace(method.step, _stock={"images": [None, []]}))
    with pytest.raises(ValueError, match="the prompts hold images"):
        method.observe(dataclasses.replace(method.step, _stock=batch))


def test_samples_need_a_limit(tmp_path):
    with pytest.raises(ValueError, match="max_completion_length is None"):
        taught(tmp_path, tiny.model(1), ["a"], pass_rates=None, max_completion_length=None)


def test_a_rendered_prompt_gets_no_second_start_token():
    tokenizer = tiny.starting_tokenizer()
    assert [_sampling.render(tokenizer, text, {}) for text in ("a=", "ca=")] == [[4, 2, 5]] * 2


def test_a_multimodal_teachers_limit_is_that_of_its_text(tmp_path):
    teacher = tiny.vision_model(tiny.rotary_model(max_position_embeddings=6).config)
    scores = taught(tmp_path, teacher, ["a", "aaaaa"])[3]["teacher_logprobs"]
    assert scores[:, 0].isnan().tolist() == [False, True] * 8


def test_a_sample_whose_verifier_failed_is_left_out_of_the_pass_rate(tmp_path):
    def passes(completions, **_):
        return [1.0] * len(completions)

    def every_other(completions, **_):
        return [None, 0.5] * (len(completions) // 2)

    seen = taught(tmp_path, tiny.model(1), rewards=[passes, every_other], pass_rates=None)[3]
    assert seen["teacher_pass_rate"] == [0.75] * 16
    rates = [
        teacher_pass_rates(
            [{"prompt": "a="}], tiny.model(1), tiny.tokenizer(), verifier, max_new_tokens=1
        )
        for verifier in (every_other, lambda **_: [None] * 8)
    ]
    assert rates == [[0.5], [None]]
