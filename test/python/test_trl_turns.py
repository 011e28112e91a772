"""Turn credit through TRL's own tool loop, and the other methods that need no pass rate.

Only the policy's sampling is scripted. TRL parses its calls, runs the tool and makes the mask.
"""

import math
import string

import numpy as np
import pytest
import tiny
import torch
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from trl.chat_template_utils import qwen3_chat_template

from calibrant import advantage, calibrate, pipeline, reward
from calibrant.trl import CalibrantTrainer, Composed, Rlsd, Turns, Veto

#: Each episode looks up these numbers, and then answers.
EPISODES = [[3, 1], [], [2], [1, 1, 4]]
END = "<|im_end|>"


def look(number: int) -> str:
    """Looks a number up.

    Args:
        number: The number.
    """
    return f"found {number}"


def tokenizer():
    core = Tokenizer(
        models.WordLevel({c: i for i, c in enumerate(string.printable)}, unk_token="~")
    )
    core.pre_tokenizer, core.decoder = pre_tokenizers.Split("", "isolated"), decoders.Fuse()
    made = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token=END)
    made.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    made.chat_template = qwen3_chat_template
    return made


def call(number):
    return f'<tool_call>\n{{"name": "look", "arguments": {{"number": {number}}}}}\n</tool_call>'


def answered(completions, **_):
    return [float(messages[-1].get("content") == "done") for messages in completions]


def found(completions, **_):
    """The number that the tool gave to the turn, and -1 for a turn that it did not answer."""
    return [int(each[1]["content"][-1]) if len(each) > 1 else -1 for each in completions]


def agent(folder, method, episodes=EPISODES, reward_funcs=answered, **settings):
    """The episodes' own numbers are their prompts, so that the script can tell them apart."""
    words = tokenizer()
    settings = {"max_completion_length": 999, "per_device_train_batch_size": 4} | settings
    given = tiny.arguments(folder, gradient_accumulation_steps=1, max_steps=1, **settings)
    given |= {
        "model": tiny.rotary_model(vocab_size=len(words), max_position_embeddings=4096),
        "processing_class": words,
        "train_dataset": Dataset.from_list([{"prompt": [{"role": "user", "content": "#0"}]}] * 4),
    }
    trainer = CalibrantTrainer(reward_funcs=reward_funcs, method=method, tools=[look], **given)

    def write(ids):
        so_far = words.decode(ids).partition("user\n#")[2]
        numbers = episodes[int(so_far[0])][so_far.count("found") :]
        return words.encode((call(numbers[0]) if numbers else "done") + END)

    trainer._generate_single_turn = lambda ids, *_, **__: (list(map(write, ids)), None, None)
    return trainer


def credit(trainer, episodes=range(4)):
    """Each turn's advantage, which must be that of all its tokens, and of no tool's."""
    trainer.model.train()
    rows = [{"prompt": [{"role": "user", "content": f"#{each}"}]} for each in episodes]
    output = trainer._generate_and_score_completions(rows)
    mask = output["completion_mask"] * output.get("tool_mask", 1)
    assert not output["advantages"][mask == 0].any()
    by_turn = []
    for flags, values in zip(mask.tolist(), output["advantages"].tolist(), strict=True):
        own = []
        for flag, before, value in zip(flags, [0, *flags], values, strict=False):
            own += [value] * (flag and not before)
            assert not flag or value == own[-1]
        by_turn.append(pytest.approx(own, abs=1e-5))
    return by_turn


def by_hand(earned, outcomes=(0, 0, 0, 0)):
    def own(row, turn):
        others = [sum(each[turn:]) for each in earned if len(each) > turn]
        return sum(earned[row][turn:]) - np.mean(others) + outcomes[row] - np.mean(outcomes)

    return [[own(row, turn) for turn in range(len(each))] for row, each in enumerate(earned)]


EARNED = [[*numbers, -1] for numbers in EPISODES]


@pytest.mark.by_trl_version
def test_a_function_sees_and_scores_each_turn(tmp_path):
    seen = {}

    async def score(**given):
        seen.update(given)
        return found(**given)

    trainer = agent(tmp_path, Turns(score), reward_funcs=None)
    assert credit(trainer) == by_hand(EARNED)
    assert seen["turn_index"] == [0, 1, 2, 0, 0, 1, 0, 1, 2, 3]
    assert seen["turn_count"][:4] == [3, 3, 3, 1]
    assert seen["turn_text"][:4] == [call(3), call(1), "done", "done"]
    assert [each["role"] for each in seen["prompts"][1]] == ["user", "assistant", "tool"]
    assert seen["completions"][1][0]["tool_calls"][0]["function"]["arguments"] == {"number": 1}
    logged = trainer._metrics["train"]
    assert (logged["calibrant/turns"], logged["reward"]) == ([2.5], [2])


def test_progress_trains_with_no_safety_judge(tmp_path):
    def progress(turn_index, **_):
        return [(index + 1) / 4 for index in turn_index]

    trainer = agent(tmp_path, Turns(progress=progress))
    assert credit(trainer) == by_hand([[0.25] * len(row) for row in EARNED])
    start = tiny.weights(trainer)
    stock = trainer._generate_and_score_completions
    rows = [{"prompt": [{"role": "user", "content": f"#{each}"}]} for each in range(4)]
    trainer._generate_and_score_completions = lambda _: stock(rows)
    trainer.train()
    assert not torch.equal(tiny.weights(trainer), start)


@pytest.mark.by_trl_version
def test_turns_that_the_length_limit_cuts_off(tmp_path):
    # A call and its result take this many tokens, and the last call here is cut in the middle.
    trainer = agent(tmp_path, Turns(found))
    result = trainer._get_tool_suffix_ids([{"role": "tool", "name": "look", "content": look(1)}])
    exchange = len(call(1)) + 1 + len(result)
    for limit, earned, outcomes in [
        (2 * exchange + 9, [[3, 1, -1], [-1], [2, -1], [1, 1, -1]], [1, 1, 1, 0]),
        # The second result just fits, and leaves no room for a turn.
        (2 * exchange, [[3, 1], [-1], [2, -1], [1, 1]], [0, 1, 1, 0]),
        # It does not fit, so TRL takes it back.
        (2 * exchange - 1, [[3, -1], [-1], [2, -1], [1, -1]], [0, 1, 1, 0]),
    ]:
        trainer.max_completion_length = limit
        assert credit(trainer) == by_hand(earned, outcomes)
    trainer.mask_truncated_completions, trainer.max_completion_length = True, 2 * exchange + 9
    assert credit(trainer) == by_hand([*EARNED[:3], []], [1, 1, 1, 0])
    trainer.max_completion_length = exchange + 2
    assert credit(trainer, [0] * 4) == [[]] * 4


def test_a_failed_score_leaves_its_episode_out(tmp_path):
    def fails_on_four(**given):
        return [None if each == 4 else each for each in found(**given)]

    wanted = [*by_hand(EARNED[:3], [1] * 3), [0] * 4]
    trainer = agent(tmp_path, Turns(fails_on_four))
    assert credit(trainer) == wanted
    logged = trainer._metrics["train"]
    assert logged["calibrant/rollouts_without_reward"] == [0.25]
    assert logged["rewards/Turns/mean"] == [2]
    with pytest.raises(TypeError, match="gave lists"):
        credit(agent(tmp_path, Turns(lambda completions, **_: [[1]] * len(completions))))
    # A pipeline's column may also be a list for each episode.
    lists = {"turn_rewards": lambda **_: [*EARNED[:3], None]}
    assert credit(agent(tmp_path, Composed(advantage.TurnReturns(), columns=lists))) == wanted


def test_an_unsafe_turn_loses_later_gains(tmp_path):
    def safe(turn_text, **_):
        return [text != call(3) for text in turn_text]

    wanted = by_hand([[0, 0, -1], *EARNED[1:]], [0, 1, 1, 1])
    assert credit(agent(tmp_path, Turns(found, safe=safe))) == wanted


@pytest.mark.by_trl_version
@pytest.mark.parametrize("chat", [False, True])
def test_a_rollout_funcs_mask_makes_turns_too(tmp_path, chat):
    words, seen = tokenizer(), {}

    def rollouts(prompts, trainer):
        return {
            "prompt_ids": [words.encode("q")] * 4,
            "completion_ids": [words.encode(text) for text in ("ab=c", "d") * 2],
            "env_mask": [[1, 1, 0, 1], [1]] * 2,
            "logprobs": None,
        }

    def length(turn_text, **given):
        seen.update(given)
        return list(map(len, turn_text))

    trainer = agent(tmp_path, Turns(length), reward_funcs=None)
    trainer.tools, trainer.rollout_func = [], rollouts
    if chat:
        assert credit(trainer) == [[1, 0], [-1]] * 2
        assert [each["content"] for each in seen["prompts"][1]] == ["#0", "ab", "="]
    else:
        trainer.model.train()
        trainer._generate_and_score_completions([{"prompt": "q"} for _ in range(4)])
        assert seen["prompts"][:3] == ["q", "qab=", "q"]
        assert seen["completions"][:3] == ["ab=", "c", "d"]


def check_on_two_ranks(folder, rank):
    """One group lies on both, and their episodes have different numbers of turns."""
    trainer = agent(folder, Turns(found), per_device_train_batch_size=2)
    own = slice(2 * rank, 2 * rank + 2)
    assert credit(trainer, range(4)[own]) == by_hand(EARNED)[own]


@pytest.mark.parametrize(
    ("words", "method", "settings"),
    [
        ("either each turn's `reward` or", lambda: Turns(found, progress=found), {}),
        ("gate_losses needs", lambda: Turns(found, gate_losses=True), {}),
        ("scores each turn by itself", lambda: Turns(tiny.LongerWins()), {}),
        (
            "healthy is in `turns`",
            lambda: Composed(advantage.Turns(), turns={"healthy": found}),
            {},
        ),
        ("needs the column progress", advantage.Turns, {}),
        ("needs turn_rewards", advantage.TurnReturns, {}),
        ("needs reward", lambda: Turns(progress=found), {"reward_weights": [0]}),
        ("scale_rewards is 'batch'", lambda: Turns(found), {"scale_rewards": "batch"}),
        ("scale_rewards is 'batch'", lambda: Veto(tiny.model()), {"scale_rewards": "batch"}),
        ("needs `passing_reward`", lambda: Veto(tiny.model()), {"reward_weights": [2]}),
        (
            "needs `passing_reward`",
            lambda: pipeline(reward.GivenTokens(), calibrate.VerifierVeto()),
            {"reward_weights": [0.5]},
        ),
        ("clip is 0", lambda: Veto(tiny.model(), clip=0), {}),
        ("lambda is 2", lambda: Rlsd(tiny.model(), lam=2), {}),
        ("decay_steps is 0", lambda: Rlsd(tiny.model(), decay_steps=0), {}),
    ],
)
def test_refusals_come_before_any_generation(tmp_path, words, method, settings):
    with pytest.raises((TypeError, ValueError), match=words):
        given = tiny.arguments(tmp_path, **settings)
        trainer = CalibrantTrainer(reward_funcs=tiny.share_of_a, method=method(), **given)
        trainer._generate_single_turn = lambda *_, **__: pytest.fail("it generated")
        trainer.train()


def test_the_veto_and_rlsd_equal_their_formulas(tmp_path):
    texts, teacher, leads = ["ab", "bc", "a", "cb"], tiny.model(1), [0.5, -0.5] * 8

    def advantages(method, step=0):
        trainer = CalibrantTrainer(
            reward_funcs=lambda completions, **_: ["a" in text for text in completions],
            method=method,
            **tiny.arguments(tmp_path, scale_rewards="none"),
        )
        trainer.state.global_step = step
        return tiny.one_generation(tiny.writing(trainer, texts))[1]

    vetoed = advantages(Veto(teacher))
    shared = advantages(Rlsd(teacher, lam=1, decay_steps=4), step=1)["advantages"]
    rollouts = zip(
        tiny.unpadded(vetoed, "prompt"), tiny.unpadded(vetoed, "completion"), strict=True
    )
    for row, (pair, lead) in enumerate(zip(rollouts, leads, strict=True)):
        gap = tiny.logprobs_after(teacher, *pair)[0] - tiny.logprobs_after(tiny.model(), *pair)[0]
        hint = gap.clamp(0 if lead > 0 else -5, 5) / 3
        weight = (math.copysign(1, lead) * gap).exp().clamp(0.8, 1.2)
        np.testing.assert_allclose(vetoed["advantages"][row, : len(gap)], lead + hint, atol=1e-5)
        np.testing.assert_allclose(shared[row, : len(gap)], lead * (1 + 3 * weight) / 4, atol=1e-5)
    assert advantages(Rlsd(teacher, decay_steps=4), step=4)["advantages"].tolist() == leads


def test_each_prompt_has_its_own_rubric(tmp_path):
    def scores(completions, criteria, **_):
        pairs = zip(completions, criteria, strict=True)
        return [[letter in text for letter in letters] for text, letters in pairs]

    given = tiny.arguments(tmp_path)
    rubrics = {"criteria": ["abc", "ab", "c", ""], "score_weights": [[5, 1, -2], [2, 3], [4], []]}
    given["train_dataset"] = Dataset.from_dict({"prompt": tiny.PROMPTS, **rubrics})
    method = Composed(pipeline(reward.Rubric(), advantage.DrGrpo()), columns={"scores": scores})
    trainer = tiny.writing(CalibrantTrainer(method=method, **given), ["ac", "b"])
    got = tiny.one_generation(trainer)[1]["advantages"]
    assert got.tolist() == [1, -1] * 2 + [-0.5, 0.5] * 2 + [2, -2] * 2 + [0] * 4
