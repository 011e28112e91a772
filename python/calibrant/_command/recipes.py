"""The table of recipes, and those that take only a few lines."""

from collections.abc import Callable

from .. import Result, advantage, recipes, tree
from .job import Answer, Job, Recipe, settings_of
from .mixed import mixed_rewards
from .range_recipe import RANGE
from .teacher_recipes import RLPR, RLSD, TRAC, VETO


def _of_rewards(estimator: Callable[..., Result], summary: str, **meanings: str) -> Recipe:
    def compute(job: Job) -> Answer:
        lines, grouping = job.rollouts, job.grouping()
        reward = lines.rewards() if job.mix is None else mixed_rewards(job.mix, lines, **grouping)
        return Answer(estimator(**grouping, reward=reward, **job.given))

    settings = settings_of(estimator, **meanings)
    return Recipe(compute, summary, ("reward",), settings, flags=("--mix",))


def _judge(job: Job) -> Answer:
    columns = {"reward": job.rollouts.rewards(), "judge": job.rollouts.required_numbers("judge")}
    return Answer(recipes.additive_judge(**job.grouping(), **columns, **job.given))


def _turns(job: Job) -> Answer:
    lines = job.rollouts
    plain = lines.has("turn_rewards")
    if plain and lines.has("progress"):
        raise ValueError("the rollouts have both turn_rewards and progress; keep one of them")
    names = ["turn_rewards" if plain else "progress", *["safe"] * lines.has("safe")]
    turns = lines.side_by_side(*names, prefix="turn_")
    outcomes = None if plain and not lines.has("reward") else lines.rewards()
    estimate: Callable[..., Result] = advantage.turn_returns if plain else advantage.turns
    result = estimate(reward=outcomes, **job.grouping(), **turns, **job.given)
    return Answer(result, turns["turn_offsets"])


def _tree(job: Job) -> Answer:
    nodes, groups = job.rollouts, job.grouping(episodes=False)["groups"]
    nodes.require("parent")
    known: dict[int | str, int] = {}
    parents = tree.parent_rows(groups, nodes.ids("id", known), nodes.optional_ids("parent", known))
    values, rewards = nodes.required_numbers("value", unless="reward"), nodes.numbers("reward")
    return Answer(advantage.siblings(rewards, groups, parent=parents, value=values, **job.given))


RECIPES = {
    "grpo": _of_rewards(
        advantage.grpo, "(reward - group mean) / (group std + epsilon)", epsilon="added to the std"
    ),
    "dr_grpo": _of_rewards(advantage.dr_grpo, "reward - group mean"),
    "rloo": _of_rewards(advantage.rloo, "reward - mean of the others in the group"),
    "trac": TRAC,
    "veto": VETO,
    "rlsd": RLSD,
    "rlpr": RLPR,
    "range": RANGE,
    "judge": Recipe(
        _judge,
        "reward + judge_weight * judge, centred in its group and scaled over the batch",
        ("reward", "judge"),
        settings_of(recipes.additive_judge, judge_weight="the weight of the judge's probability"),
    ),
    "turns": Recipe(
        _turns,
        "each turn's return of its rewards or its judged progress, under any safety gate",
        ("reward", "turn_rewards", "progress", "safe", "turn_mask"),
        settings_of(advantage.turns, gate_losses="scales losses by the gate too, as published"),
    ),
    "tree": Recipe(
        _tree,
        "GRPO among the siblings of a search tree, on backed-up values; a line is a node",
        ("id", "parent", "value", "reward"),
        settings_of(
            advantage.siblings,
            own_share="of a node's own value, beside its children's",
            use_mean="backs up the children's mean, and not their best",
            ancestor_weight="of the top-level ancestor's advantage",
            lowest="the least possible value",
            highest="the greatest possible value",
        ),
    ),
}
