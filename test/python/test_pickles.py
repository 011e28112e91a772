"""The objects of earlier releases open whole, and new pickles name only public modules."""

import dataclasses
import math
import pickle
import pickletools
import re
from pathlib import Path

import numpy as np
import pytest

import calibrant
from calibrant import advantage, calibrate, judge, metrics, objective, pipeline, recipes, reward

PINNED = Path(__file__).parents[1] / "pinned"
TAUGHT = {
    "token_rewards": [[0.5], [-0.5], [3.0], [1.0]],
    "reward": [1, 0, 1, 1],
    "teacher_pass_rate": [0.5] * 4,
    "groups": 2,
}


def objects(release):
    return pickle.loads((PINNED / release / "state/objects.pickle").read_bytes())


@pytest.fixture(params=["as 0.2 stored them", "stored again"])
def kept(request):
    stored = objects("0.2")
    return stored if request.param == "as 0.2 stored them" else pickle.loads(pickle.dumps(stored))


def test_the_results_of_0_1():
    result, stats = pickle.loads((PINNED / "0.1/state/results.pickle").read_bytes())
    assert result == calibrant.Result({"flat_groups": 0.5}, {"flat_groups": 2}, [0.5, -0.5, 0, 0])
    assert (type(stats), stats.logprob, stats.entropy) == (calibrant.TokenStats, [-1.5], [0.25])


def test_results(kept):
    assert kept["result"].advantages.tolist() == [0.5, -0.5, 0, 0]
    assert kept["result"].diagnostics["flat_groups"] == 0.5
    assert (kept["loss"].loss, kept["loss"].gradient.tolist()) == (4, [[-1, -1]])
    assert kept["token_stats"].entropy == pytest.approx([math.log(4)])
    assert kept["top_k"] == calibrant.TopK([[3, 1]], [[-0.5, -2]])
    assert kept["coverage"] == metrics.Coverage(0.5, 0.75)
    report = kept["report"]
    assert (report.rollouts, report.groups, report.group_auroc.value) == (80, 20, 1)
    assert (type(report.bins[0]), report.gaming.alarm) == (metrics.AuditPart, False)


def test_settings(kept):
    assert kept["objective"] == objective.Ppo(clip_high=0.28, kl_weight=0.5, kl="k2")
    assert kept["value_loss"] == objective.ValueLoss(clip=None)
    assert kept["stage"] == advantage.Grpo(epsilon=0.5)
    assert kept["default_stage"] == advantage.Rloo()
    assert kept["choice"] == reward.JudgeReply("score", highest=4)
    assert kept["weights"] == advantage.Decoupled([2, 0], epsilon=0)
    assert kept["curriculum"](0.5) == 2
    scores = np.linspace(0, 1, 32)
    assert (kept["budget"].pick(scores) == judge.Budget(share=0.5, seed=3).pick(scores)).all()


@pytest.mark.parametrize(
    ("name", "columns", "field", "wanted"),
    [
        ("fitted", {"reward": [0, 1]}, "reward", [0.25, 0.75]),
        ("sum", {"reward": [1, 0], "judge": [0.25, 1]}, "reward", [0.5, -2]),
        ("pipeline", TAUGHT, "advantages", [[1], [-1], [0], [0]]),
        ("trust", TAUGHT, "token_rewards", [[0.5]] * 4),
        ("with_functions", {"reward": [3, 1], "groups": 2}, "advantages", [1, -1]),
        (
            "with_a_recipe",
            {"reward": [1e4, 0], "judge": [0, 1], "groups": 2},
            "advantages",
            [1, -1],
        ),
        ("with_state", {"token_rewards": [[1, 5]]}, "token_rewards", [[0.5, 2.5]]),
    ],
)
def test_stages_give_their_values(kept, name, columns, field, wanted):
    np.testing.assert_allclose(getattr(pipeline(kept[name])(**columns), field), wanted, atol=1e-6)


def test_stages_that_do_not_fit_open_and_fail_in_a_call(kept):
    with pytest.raises(TypeError, match=r"insert calibrate\.TokenMean"):
        kept["misfit"](token_rewards=[[1], [0]], groups=2)


def test_a_pickle_with_the_retired_estimator_opens_and_names_its_successor():
    stored = pickle.dumps([pipeline(reward.Judged(), advantage.Rloo()), advantage.rloo, 7], 0)
    former = stored.replace(b"\nRloo\n", b"\nLabelBudget\n").replace(
        b"\nrloo\n", b"\nlabel_budget\n"
    )
    stages, function, rest = pickle.loads(former)
    assert rest == 7
    for retired in (stages, function):
        with pytest.raises(TypeError, match=r"label_budget is gone; use judge\.Budget"):
            retired(judge=[1, 0], groups=2)


def test_functions(kept):
    names = "across deferred divergence head_divergence head_loss head_stats pipeline"
    names += " release_scratch set_threads token_stats"
    assert kept["functions"] == [
        *(getattr(calibrant, name) for name in names.split()),
        *(advantage.grpo, advantage.max_rl, metrics.audit, recipes.calibrated_distillation),
        objective.Objective,
    ]


def test_the_results_of_0_3():
    kept = objects("0.3")
    result, report, fault = kept["result"], kept["report"], kept["error"]
    assert [row.tolist() for row in result.advantages] == [[1, 0.5, 0], [-1, -0.5], [0]]
    assert result.missing.tolist() == [False, False, True]
    assert (report.false_passes.value, report.false_failures.value) == (0.25, 0)
    assert (report.gaming.change, "length_slope" in report.reasons) == ("none", True)
    assert (kept["signal"].false_passes.value, kept["pairs"].first.size) == (0.25, 2)
    # Each rollout won when it came first.
    np.testing.assert_allclose(kept["strengths"].reward, [0, 0], atol=1e-9)
    assert kept["strengths"].first_bias > 0
    assert (type(fault), fault.column, fault.row) == (calibrant.DataError, "reward", 1)


def test_the_stages_and_settings_of_0_3():
    kept = objects("0.3")
    # One of each class, and so none can lose its name or a setting.
    for stage in kept["stages"]:
        assert type(stage)(**vars(stage)) == dataclasses.replace(stage) == stage
    assert advantage.Reweighted(lam=0.25) in kept["stages"]
    assert kept["objective"] == objective.Ppo(sampler_level="geometric", continuous_actions=True)
    # Its level has run out, so that it asks for the whole range.
    assert pipeline(kept["adapted"])(reward=[0.5]).upper == [1]
    signals = {"tests": [1, 0, None, None], "judge": [8, 4, 7, -1], "length": [120, 200, 280, 160]}
    mixed = kept["pipeline"](signals=signals, groups=4).advantages
    np.testing.assert_allclose(mixed, [0.387, -0.487, 0.1, 0], atol=1e-3)


def test_the_search_and_the_judge_of_0_3():
    kept = objects("0.3")
    search, asking = kept["search"], kept["judge"]
    wanted = {"parent": [-1, -1, 1], "value": [0.5, 0.75, 0.25], "reward": [math.nan] * 2 + [1]}
    np.testing.assert_equal(search.columns(), wanted)
    assert search.select(2) == [0]
    assert (asking.__name__, asking._pairs, asking._values.tolist()) == ("taste", True, [0, 1])
    endpoint = asking._server._client.endpoint
    assert repr(asking._server) == "Server('http://localhost:8000', 'vllm')"
    assert (endpoint.key.text, endpoint.extra_body, endpoint.retries) == ("none", {"user": "a"}, 1)


def test_a_new_pickle_names_no_private_module(kept):
    more = [calibrant.DataError("a"), metrics.GamingWatch(), calibrate.AdaptiveLevel()]
    more += objects("0.3").values()
    words = {str(word) for _, word, _ in pickletools.genops(pickle.dumps([kept, more]))}
    assert "calibrant.reward" in words
    assert not [word for word in words if re.match(r"calibrant.*\._", word)]
