"""Judged trees, with as many new tokens at each depth as a flat group has."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import calibrant
from calibrant import advantage, objective, tree

from .loop import GROUP, PROMPTS, Learner, Losses
from .networks import step_log_odds
from .task import MODULUS, Prompts, draw
from .transformer import Cache, choose

#: The most nodes that are expanded at one depth. They share the slots of the next.
BEAM = GROUP // 2


class Forest(NamedTuple):
    """Each prompt's sequence is laid out as a flat group's, but a slot sees only its ancestors."""

    inputs: Tensor
    positions: Tensor
    visible: Tensor
    #: What each slot after the operations sampled.
    tokens: Tensor
    #: Node k of a search is in slot k. One that pruned everything has fewer nodes than slots.
    searches: list[tree.Search]


def _parents(search: tree.Search, depth: int) -> list[int]:
    """The node that each slot of this depth continues, or none if all are pruned."""
    if depth == 0:
        return [tree.TOP] * GROUP
    newest = [node for node in search.select(depth * GROUP) if node >= (depth - 1) * GROUP][:BEAM]
    return [newest[slot * len(newest) // GROUP] for slot in range(GROUP)] if newest else []


def _expand(
    search: tree.Search, parents: list[int], values: list[float], sound: list[float]
) -> None:
    children: dict[int, list[tree.Verdict]] = {}
    for parent, value, chance in zip(parents, values, sound, strict=False):
        children.setdefault(parent, []).append(tree.Verdict(value, chance))
    for parent, verdicts in children.items():
        search.expand(parent, verdicts)


@torch.no_grad()
def grow(learner: Learner, prompts: Prompts) -> Forest:
    policy, judge, length = learner.policy, learner.networks.judge, prompts.length
    caches, size = {policy: Cache(), judge: Cache()}, length + length * GROUP
    visible = torch.eye(size, dtype=torch.bool).repeat(len(prompts), 1, 1)
    visible[..., :length] = torch.ones(size, length, dtype=torch.bool).tril()
    inputs = [prompts.operations + MODULUS]
    for network, cache in caches.items():
        network.read(inputs[0], prompts.positions, visible[0, :length, :length], cache)
    # The prompt's start stands before the nodes, where a parent of -1 finds it.
    tokens, values = prompts.before[:, :1], torch.ones(len(prompts), 1)
    searches, rows = [tree.Search() for _ in range(len(prompts))], torch.arange(len(prompts))
    for depth, position in enumerate(prompts.positions.T):
        chosen = [_parents(search, depth) for search in searches]
        parents = torch.tensor([each or [0] * GROUP for each in chosen])
        begin, end = length + depth * GROUP, length + (depth + 1) * GROUP
        visible[:, begin:end] |= visible[rows[:, None], length + parents]
        inputs.append(tokens.gather(1, parents + 1))
        own, judged = (
            network.read(inputs[-1], position[:, None], visible[:, None, begin:end, :end], cache)
            for network, cache in caches.items()
        )
        sampled = choose(own @ policy.head.T, learner.token_dice)
        sound = step_log_odds(judge, judged, sampled).sigmoid()
        value = values.gather(1, parents + 1) * sound
        tokens, values = torch.cat([tokens, sampled], 1), torch.cat([values, value], 1)
        for arguments in zip(searches, chosen, value.tolist(), sound.tolist(), strict=True):
            _expand(*arguments)
    right = (sampled == prompts.solution[:, -1:]).tolist()
    for search, reached, rewards in zip(searches, chosen, right, strict=True):
        for node, earned in enumerate(rewards if reached else (), (length - 1) * GROUP):
            if not search.pruned(node):
                search.finish(node, earned)
                learner.spent["labels"] += 1
    positions = torch.cat([prompts.positions, prompts.positions.repeat_interleave(GROUP, 1)], 1)
    return Forest(torch.cat(inputs, 1), positions, visible[:, None], tokens[:, 1:], searches)


def judged_trees(learner: Learner) -> Losses:
    policy = learner.policy
    while True:
        prompts = draw(PROMPTS, learner.prompt_dice)
        forest = grow(learner, prompts)
        nodes = [search.columns() for search in forest.searches]
        counts = np.array([len(each["parent"]) for each in nodes])
        learner.spent["samples"] += int(counts.sum()) // prompts.length
        parent, value, reward = (
            np.concatenate([each[name] for each in nodes]) for name in ("parent", "value", "reward")
        )
        groups = np.repeat(np.arange(PROMPTS), counts)
        ids = np.concatenate([np.arange(count) for count in counts])
        rows = tree.parent_rows(groups, ids, parent)
        advantages = np.zeros(forest.tokens.shape)
        advantages[groups, ids] = advantage.siblings(
            reward, groups, parent=rows, value=value
        ).advantages
        hidden = policy.read(forest.inputs, forest.positions, forest.visible, {})
        yield calibrant.head_loss(
            hidden[:, prompts.length :],
            policy.head,
            forest.tokens,
            objective.Ppo(),
            advantages=advantages,
            mask=np.arange(forest.tokens.shape[1]) < counts[:, None],
        ).loss
