"""Each recipe's worked values, settings and refusals. `range` has a file of its own."""

import json
import math
import statistics

import pytest
from commands import near

from calibrant import fit
from snippets import ROOT

SAMPLE = ROOT / "examples" / "data" / "rollouts.jsonl"


def sample():
    return [json.loads(line) for line in SAMPLE.read_text().splitlines()]


def rewarded(*rewards, **each):
    return [{"group": 0, "reward": reward} | each for reward in rewards]


def taught(**second):
    common = {"group": "p", "teacher_pass_rate": 0.75}
    right = {"logprobs": [-1, -2], "teacher_logprobs": [-0.5, -1], "teacher_entropy": [0, 1]}
    wrong = {"logprobs": [-0.5, -0.5], "teacher_logprobs": [-0.5, -8], "teacher_entropy": [0.5, 0]}
    return [common | right | {"reward": 1}, common | wrong | {"reward": 0} | second]


def referenced(**both):
    common = {"group": 1, "baseline_logprobs": [math.log(0.3), math.log(0.1)]} | both
    return [
        {"reference_logprobs": [math.log(p) for p in probabilities]} | common
        for probabilities in ([0.9, 0.5], [0.2, 0.1])
    ]


def judged(rewards, judges):
    return [{"group": "p", "reward": r, "judge": j} for r, j in zip(rewards, judges, strict=True)]


def node(name, parent, value=0.5, group=0, **more):
    return {"group": group, "id": name, "parent": parent, "value": value, **more}


def episode(progress, safe, **more):
    return {"group": 0, "reward": 1, "progress": progress, "safe": safe, **more}


def test_the_outcome_recipes(advantages):
    lines = rewarded(1, 0, 0, 0)
    near(advantages("grpo", lines), [1.499997] + [-0.499999] * 3)
    near(advantages("grpo", lines, "--set", "epsilon=0.5"), [0.75] + [-0.25] * 3)
    near(advantages("dr_grpo", lines), [0.75] + [-0.25] * 3)
    near(advantages("rloo", lines), [1] + [-1 / 3] * 3)


def test_grpo_on_the_sample_matches_the_statistics_module(advantages):
    lines, wanted = sample(), []
    for line in lines:
        group = [other["reward"] for other in lines if other["group"] == line["group"]]
        wanted.append((line["reward"] - statistics.mean(group)) / (statistics.stdev(group) + 1e-6))
    near(advantages("grpo", lines), wanted, 1e-12)
    assert SAMPLE.stat().st_size < 300_000


def test_floats_read_back_exactly(advantages):
    for value in (0.1 + 0.2, 1e-7 / 3, 1e150 / 7):
        assert advantages("dr_grpo", rewarded(value, 0)) == [value / 2, -value / 2]


def test_null_nan_and_absent_rewards_are_missing(advantages):
    printed = advantages.printed("grpo", [*rewarded(-1, -0.5, None, math.nan), {"group": 0}])
    near(printed.field(), [-0.707105, 0.707105, 0, 0, 0])
    assert "missing_rewards 0.6" in printed.err


@pytest.mark.parametrize(
    ("recipe", "make"),
    [
        ("rloo", lambda k: {}),
        ("judge", lambda k: {"judge": k / 4}),
        ("trac", lambda k: taught()[k % 2]),
        ("turns", lambda k: episode([k / 4, 1], [1, 1])),
    ],
)
def test_a_failed_reward_changes_no_other_advantage(advantages, recipe, make):
    lines = [make(k) | line for k, line in enumerate(rewarded(1, 0, 0.5, None))]
    *others, failed = advantages(recipe, lines)
    near(others, advantages(recipe, lines[:3]), 1e-12)
    assert failed in (0, [0, 0])


def test_the_lines_of_an_episode_count_once(advantages):
    lines = rewarded(1, 1, 1, episode="a") + rewarded(0)
    assert advantages("dr_grpo", lines) == [0.5, 0.5, 0.5, -0.5]
    advantages.refuses("line 2, reward", "dr_grpo", rewarded(1, 0, episode=7) + rewarded(0))


def test_a_group_at_another_step_is_another_group(advantages):
    lines = rewarded(1, 0, step=1) + rewarded(1, 1, step=900)
    assert advantages("dr_grpo", lines) == [0.5, -0.5, 0, 0]
    assert advantages("dr_grpo", lines, "--field", "step=none") == [0.25, -0.75, 0.25, 0.25]
    steps_of_an_episode = [line | {"episode": line["reward"]} for line in lines]
    advantages.refuses("--field group=step+group parts them", "dr_grpo", steps_of_an_episode)


def test_trac(advantages):
    wanted = [[0.744606, 0.734697], [-0.707106, -1.082106]]
    near(advantages("trac", taught()), wanted)
    near(advantages("trac", taught(teacher_logprobs=[-0.5, -math.inf])), wanted)
    near(advantages("trac", taught(), "--set", "beta=0"), [[0.707106] * 2, [-0.707106] * 2])


def test_tracs_masked_and_unscored_tokens(advantages):
    masked = taught(mask=[False, 2.0], logprobs=[None, -0.5])
    near(advantages("trac", masked)[1], [0, -1.082106])
    unscored = taught(teacher_logprobs=[-0.5, None], teacher_entropy=[0.5, None])
    near(advantages("trac", unscored)[1], [-0.707106, -0.707106])
    empty = taught(logprobs=[], teacher_logprobs=[], teacher_entropy=[])
    assert advantages("trac", empty)[1] == []


def test_rlpr(advantages):
    printed = advantages.printed("rlpr", referenced(format_ok=True))
    near(printed.field("reward"), [0.55, 0.1])
    near(printed.field(), [0.707105, -0.707105])
    assert printed.field("kept")[0] is True
    near(advantages("rlpr", referenced(), field="reward"), [0.5, 0])
    near(advantages("rlpr", referenced(reference_mask=[1, 0]), field="reward"), [0.6, 0])
    filtered = advantages.printed("rlpr", referenced(), "--set", "threshold=0.4")
    assert (filtered.field(), filtered.field("kept")) == ([0, 0], [False, False])


def test_the_additive_judge(advantages):
    lines = judged([1, 1, 0, 0], [0.9, 0.5, 0.6, 0.1])
    near(advantages("judge", lines), [1.070739, 0.921766, -0.903145, -1.089360])
    alone = advantages("judge", lines, "--set", "judge_weight=0")
    near(alone, [0.5 / 0.5001] * 2 + [-0.5 / 0.5001] * 2)


def test_a_saved_mix_scores_each_episode_by_its_last_line(advantages, saved_mix):
    mix, path = saved_mix
    lines = [
        {"group": 0, "reward": 0, "grade": 9, "episode": "a"},
        {"group": 0, "reward": 0, "grade": 1, "label": 0.5},
        {"group": 0, "reward": 1, "grade": 4, "episode": "a"},
        {"group": 0, "reward": 1},
        {"group": 0, "reward": None, "grade": None},
    ]
    rewards = mix.predictions({"reward": [1, 0, 1], "grade": [4, 1, None]}, 3)
    for options, second in (((), rewards[1]), (("--field", "label=label"), 0.5)):
        rewards[1] = second
        wanted = [*(rewards - rewards.mean())[[0, 1, 0, 2]], 0]
        near(advantages("dr_grpo", lines, "--mix", path, *options), wanted)
    advantages.refuses("grade: is absent, here and on every", "grpo", rewarded(1, 0), "--mix", path)
    advantages.refuses("does not take --mix", "trac", lines, "--mix", path)
    advantages.refuses("cannot read", "grpo", lines, "--mix", path.with_name("none"))
    advantages.refuses(".jsonl: ", "grpo", lines, "--mix", advantages.file(lines))
    lines[2]["grade"] = math.inf
    advantages.refuses("line 3, grade: is not a number within", "rloo", lines, "--mix", path)


def test_a_mixs_missing_scores_are_those_of_the_file_and_not_of_their_sum(advantages, saved_mix):
    mix, path = saved_mix
    rewards = mix.predictions({"reward": [1, 0, 1], "grade": [None, 4, None]}, 3)
    mix.missing = {"grade": [4, "ERROR"]}
    mix.save(path)
    parts = [(1, 4, 0), (0, 2, 2), (1, "ERROR", 1)]
    lines = [{"group": 0, "reward": reward, "a": a, "b": b} for reward, a, b in parts]
    near(advantages("dr_grpo", lines, "--mix", path, "--field=grade=a+b"), rewards - rewards.mean())


@pytest.mark.parametrize("name", ["group", "step", "episode", "label"])
def test_a_signal_may_not_have_the_name_of_a_field_with_a_meaning(advantages, tmp_path, name):
    mix = fit.Mix({name: [0, 1] * 5}, [0, 1] * 5, 2)
    mix.save(path := tmp_path / "mix")
    lines = [{"group": 0, name: 0}, {"group": 0, name: 1}]
    advantages.refuses(f"the field {name} has a meaning", "grpo", lines, "--mix", path)


def test_turns_in_one_line_or_several(advantages):
    first, wanted = episode([0.4, 1], [1, 1]), [[0.81, 0.71], [-0.81, -0.71, -0.45]]
    near(advantages("turns", [first, episode([0.2, 0.9, 1], [1, 0.1, 1])]), wanted)
    padded = episode([0.4, 1, None], [1, 1, None], turn_mask=[1, 1, 0])
    near(advantages("turns", [padded, episode([0.2, 0.9, 1], [1, 0.1, 1])])[0], [0.81, 0.71, 0])
    parts = [episode([0.2, 0.9], [1, 0.1], episode="b"), first, episode([1], [1], episode="b")]
    near(advantages("turns", parts), [[-0.81, -0.71], [0.81, 0.71], [-0.45]])
    setback = [episode([0.9, 0], safe, reward=0) for safe in ([1, 1], [1, 0.1])]
    near(advantages("turns", setback, "--set", "gate_losses=1")[1], [0.405] * 2)
    plain = [{"group": 0, "turn_rewards": each} for each in ([2, -1], [4])]
    assert advantages("turns", plain) == [[-1.5, 0], [1.5]]


def test_a_verifier_that_overrules_the_teacher(advantages):
    scores = {"logprobs": [-1], "teacher_logprobs": [-4]}
    lines, lead = [scores | line for line in rewarded(3, 2)], 0.5**0.5
    near(advantages("veto", lines, "--set", "passing_reward=3"), [[lead], [-lead - 1]], 1e-5)
    near(advantages("rlsd", lines), [[0.9 * lead], [-1.1 * lead]], 1e-5)


def test_a_tree_whose_ids_recur_in_another_group(advantages):
    lines = [
        node(1, "a", reward=1),
        node("a", None, 0.6),
        node("a", None, group=1),
        node("b", None, 0.2),
        {"group": 0, "id": 2.0, "parent": "a", "reward": False},
    ]
    near(advantages("tree", lines), [0.848527, 0.707105, 0, -0.707105, -0.565685])


BAD_LINES = {
    "grpo": [
        ("line 2, reward: is -inf", rewarded(1, -math.inf)),
        ("line 2, reward: is the text '0'", rewarded(1, "0")),
        ("line 2, reward: is too large for a double", rewarded(1, 10**400)),
        ("line 2, reward: is a list", rewarded(1, [0])),
        ("line 1, reward: is absent, here and on every", [{"group": 0}]),
    ],
    "trac": [
        ("line 2, teacher_entropy: has 1 values, but logprobs has 2", taught(teacher_entropy=[0])),
        ("line 2, logprobs[1]: is NaN", taught(logprobs=[0, None])),
        ("line 2, logprobs[1]: is a list", taught(logprobs=[0, [0]])),
        ("line 2, logprobs: is null; expected a list", taught(logprobs=None)),
        ("line 2, teacher_logprobs[0]: is +inf", taught(teacher_logprobs=[math.inf, 0])),
        ("line 2, mask[1]: is not true, false or a whole number", taught(mask=[1, 0.5])),
        ("line 2, teacher_pass_rate: differs", taught(teacher_pass_rate=0.5)),
    ],
    "rlpr": [
        ("line 1, reference_logprobs: is empty", referenced(reference_mask=[0, 0])),
        ("line 3, format_ok: is absent", referenced(format_ok=1) + referenced()),
        ("line 1, format_ok: is out of range", referenced(format_ok=1.5)),
    ],
    "judge": [("line 2, judge: is out of range", judged([1, 0], [1, 1.2]))],
    "turns": [
        ("line 1, safe[1]: is out of range", [episode([0, 1], [1, -0.1])] * 2),
        ("line 1, safe: has 1 values, but progress has 2", [episode([0, 1], [1])]),
    ],
    "tree": [
        ("line 2, id: is repeated", [node(1, None), node(1, None)]),
        ("line 1, parent: is missing", [node(1, 2), node(2, None, group=1)]),
        ("line 2, parent: is part of a cycle", [node(0, 1), node(1, 2), node(2, 1)]),
        ("line 1, parent: is absent", [{"group": 0, "id": 1, "value": 0}]),
        ("line 1, id: is null", [node(None, None)]),
        ("line 2, parent: 1 is both a number and a string", [node(1, None), node(2, "1")]),
    ],
}


@pytest.mark.parametrize("recipe", BAD_LINES)
def test_a_refusal_names_the_line_and_the_field(advantages, recipe):
    for words, lines in BAD_LINES[recipe]:
        advantages.refuses(f".jsonl, {words}", recipe, lines)


@pytest.mark.parametrize(
    ("words", "recipe", "options"),
    [
        ("no recipe named ppo", "ppo", ""),
        ("no such setting; it has epsilon", "grpo", "--set beta=1"),
        ("expected KEY=VALUE", "grpo", "--set epsilon"),
        ("not a number", "grpo", "--set epsilon=1,5"),
        ("epsilon is -1", "grpo", "--set epsilon=-1"),
        ("epsilon is given twice", "grpo", "--set epsilon=1 --set epsilon=2"),
        ("does not take --state", "grpo", "--state state"),
        ("expected one of mean, geometric_mean, product", "rlpr", "--set pooling=sum"),
        ("expected a whole number", "rlpr", "--set ignored_steps=1.5"),
        ("decay has no effect without --state", "rlpr", "--set decay=0.5"),
        ("temperature has no effect on log-probs", "trac", "--set temperature=2"),
    ],
)
def test_bad_flags_are_refused(advantages, words, recipe, options):
    advantages.refuses(words, recipe, sample()[:8], *options.split())


def test_the_help_lists_recipes_fields_and_settings(advantages, capfd):
    with pytest.raises(SystemExit):
        advantages("grpo", "", "--help")
    shown = capfd.readouterr().out
    for word in ("dr_grpo", "teacher_pass_rate", "beta=0.1", "use_mean=false", "logistic, ridge"):
        assert word in shown
