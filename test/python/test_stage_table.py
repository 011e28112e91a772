"""Runs every cell of the manual's table of stages. test/manual/tables.hpp holds it to the C++."""

import pytest
from tables import SIGNALS, gives, reads, rows

import calibrant
from calibrant import advantage, calibrate, fit, reward
from calibrant._engine.registry import SIGNAL_COLUMNS
from calibrant._engine.stages import NativeStage

#: The page says that these have no class in Python.
NO_CLASS = ("advantage::of_nodes", "calibrate::active_labels", "reward::mixed")
STAGES = [row for row in rows("stages.md") if row["name"] not in NO_CLASS]
SOURCES = [reward.Outcome(), reward.JudgeInterval(), reward.GivenTokens(), reward.GivenTurns()]

# Two rollouts, of three tokens and two turns each.
BY_TOKEN, BY_TURN = [[0.0] * 3] * 2, [[0.5] * 2] * 2
SHAPES = {(2,): "rollouts", (2, 3): "tokens", (2, 2): "turns"}
SPECIAL = {
    "groups": 2,
    "parent": [-1, -1],
    "turn_begin": [[0, 1]] * 2,
    "turn_end": [[1, 3]] * 2,
    **dict.fromkeys(["option_probabilities", "reward_parts", "scores", "state"], BY_TURN),
}
SETTINGS = {
    "Conformal": lambda: {"calibration": fit.CalibrationSet.from_scores([0.1] * 20)},
    "Decoupled": lambda: {"weights": [1, 1]},
    "LengthTerm": lambda: {"free_length": 1, "halving_length": 1},
    "LinearConfidence": lambda: {"vocabulary": 9},
    "LogOddsLine": lambda: {"slope": 1, "intercept": 0},
    "Monotone": lambda: {"curve": fit.isotonic([0, 1], [0, 1])},
    "OverlongPenalty": lambda: {"limit": 2, "buffer": 1},
    "Reshaped": lambda: {"base": advantage.Grpo()},
    "Rubric": lambda: {"weights": [1, 1]},
    "Scorer": lambda: {"model": fit.LinearModel([1, 1])},
    "Spread": lambda: {"threshold": 0},
    "VerifierVeto": lambda: {"passing_reward": 0.5},
}
EXTENTS = {row["name"]: row["Per"] for row in rows("columns.md")}
POINTS = (calibrate.Midpoint, calibrate.LowerBound, calibrate.UpperBound)
MISFIT = "needs (one value a|plain rewards)|needs? (the column )?token_rewards"


def stage_of(row):
    module, name = row["name"].split("::")
    title = name.title().replace("_", "")
    if title == "ReliabilityProduct":
        return calibrate.ReliabilityProduct(calibrate.Expertise()), ["teacher_pass_rate"]
    stage = getattr(getattr(calibrant, module), title)(**SETTINGS.get(title, dict)())
    return stage, reads(row)[0] + ["option_probabilities"] * (title == "JudgeReply")


def column(name):
    if name in SPECIAL:
        return SPECIAL[name]
    return {"row": [0.25, 0.75], "turn": BY_TURN}.get(EXTENTS[f"column::{name}"], BY_TOKEN)


def run(stages, names):
    """The kind of signal that they give."""
    result = calibrant.pipeline(*stages)(mask=[[1] * 3] * 2, **{k: column(k) for k in names})
    if result.advantages is not None:
        return SHAPES[result.advantages.shape]
    given = {
        "tokens": result.token_rewards,
        "turns": result.turn_rewards,
        "rollouts": result.reward,
    }
    kind = next(kind for kind, values in given.items() if values is not None)
    ends_in_a_point = isinstance(stages[-1], POINTS)
    return "intervals" if result.lower is not None and not ends_in_a_point else kind


def test_every_stage_is_in_the_table():
    wanted = {
        f"{each.__module__.removeprefix('calibrant.')}::{each._method.name}"
        for each in NativeStage.__subclasses__()
    }
    assert wanted - {row["name"] for row in STAGES} == set()


@pytest.mark.parametrize("row", STAGES, ids=lambda row: row["name"])
def test_a_row(row):
    stage, needs = stage_of(row)
    if row["section"] == "Sources":
        assert run([stage], needs) == row["Gives"]
        return
    factor = row["section"] == "Factors"
    stage = calibrate.ReliabilityProduct(stage) if factor else stage
    for source, kind, wanted in zip(
        SOURCES, SIGNALS, SIGNALS if factor else gives(row), strict=True
    ):
        names = [*SIGNAL_COLUMNS[kind], *needs]
        if wanted is None:
            with pytest.raises(TypeError, match=MISFIT):
                run([source, stage], names)
        else:
            assert run([source, stage], names) == wanted, kind
