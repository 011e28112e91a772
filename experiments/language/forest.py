"""One search tree a prompt, grown a level at a time on cached prefixes."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

import calibrant
from calibrant.tree import TOP, Search, Verdict

from .judge import JUDGE, Judge
from .policy import ADAPTER
from .prefixes import Prefixes
from .task import Problem

#: "shuffled" deals the judge's verdicts out at random, and so prunes as often but blindly.
Sampling = Literal["flat", "unpruned", "shuffled", "judged"]


@dataclass
class Tree:
    problem: Problem
    search: Search
    #: By node: its row from the prompt on, and how many of those tokens are its own.
    rows: list[torch.Tensor] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)


class Forest:
    """Each token doubles the rollouts. Flat sampling draws as many, each from the prompt."""

    def __init__(self, judge: Judge, problems: list[Problem], sampling: Sampling) -> None:
        self.policy = policy = judge.policy
        self.trees = [Tree(problem, Search()) for problem in problems]
        self.judged_tokens = 0
        length = policy.task.wanted
        levels = [(2**length, length)] if sampling == "flat" else [(2, 1)] * length

        written = Prefixes(policy.model, ADAPTER, policy.prompts(problems))
        read = Prefixes(policy.model, JUDGE, written.ids)
        frontier = [(tree, TOP) for tree in self.trees]
        for depth, (branches, tokens) in enumerate(levels, start=1):
            written.branch(branches)
            written.sample(tokens)
            verdicts = [Verdict(value=0.5)] * len(written.ids)
            judged = sampling in ("shuffled", "judged") and depth < len(levels)
            if judged:
                read.branch(branches)
                read.ids = written.ids
                verdicts = self._ask(judge, read, shuffled=sampling == "shuffled")
            nodes = self._add(frontier, verdicts, written.ids, tokens)
            alive = [k for k, (tree, node) in enumerate(nodes) if not tree.search.pruned(node)]
            if not alive:
                return
            frontier = [nodes[k] for k in alive]
            written.keep(torch.tensor(alive))
            if judged:
                read.keep(torch.tensor(alive))
        rewards = policy.verify(written.ids, [tree.problem for tree, _ in frontier])
        for (tree, node), reward in zip(frontier, rewards, strict=True):
            tree.search.finish(node, reward)

    def _ask(self, judge: Judge, read: Prefixes, *, shuffled: bool) -> list[Verdict]:
        chances = judge.read(read.logits()).reward
        self.judged_tokens += len(chances)
        if shuffled:
            chances = chances[torch.randperm(len(chances))]
        return [Verdict(value=chance, sound=chance) for chance in chances.tolist()]

    @staticmethod
    def _add(
        parents: list[tuple[Tree, int]], verdicts: list[Verdict], rows: torch.Tensor, tokens: int
    ) -> list[tuple[Tree, int]]:
        each = len(verdicts) // len(parents)
        nodes = []
        for k, (tree, parent) in enumerate(parents):
            own = slice(k * each, (k + 1) * each)
            nodes += [(tree, node) for node in tree.search.expand(parent, verdicts[own])]
            tree.rows += rows[own]
            tree.lengths += [tokens] * each
        return nodes

    def figures(self) -> dict[str, float]:
        """Means over the prompts."""
        right = np.array([np.nansum(tree.search.columns()["reward"]) for tree in self.trees])
        return {
            "sampled": float(np.mean([sum(tree.lengths) for tree in self.trees])),
            "judged": self.judged_tokens / len(self.trees),
            "right": float(right.mean()),
            "solved": float((right > 0).mean()),
        }

    def loss(self) -> torch.Tensor:
        """The policy gradient, in which each node counts once, against its siblings."""
        rows, advantages = zip(*map(self._training_rows, self.trees), strict=True)
        self.policy.model.set_adapter(ADAPTER)
        logprobs = self.policy.logprobs(torch.cat(rows))
        credit = torch.from_numpy(np.concatenate(advantages)).to(logprobs)
        return -(credit * logprobs).sum() / sum(sum(tree.lengths) for tree in self.trees)

    def _training_rows(self, tree: Tree) -> tuple[torch.Tensor, np.ndarray]:
        nodes = tree.search.columns()
        by_node = calibrant.advantage.siblings(groups=len(tree.rows), **nodes).advantages
        laid = calibrant.tree.lay_out(nodes["parent"], tree.lengths)
        length = self.policy.task.wanted
        by_token = calibrant.advantage.onto_tokens(
            by_node[laid.turn_node],
            mask=np.ones((len(laid.leaves), length), bool),
            turn_offsets=laid.turn_offsets,
            turn_begin=laid.turn_begin,
            turn_end=laid.turn_end,
        ).advantages
        width = len(tree.rows[0]) - tree.lengths[0] + length
        rows = [tree.rows[leaf] for leaf in laid.leaves]
        padded = [torch.nn.functional.pad(row, (0, width - len(row))) for row in rows]
        return torch.stack(padded), by_token
