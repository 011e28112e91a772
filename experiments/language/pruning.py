"""What a judge's pruning saves in tokens, and what it costs in answers and in learning."""

from functools import partial
from typing import get_args

import torch

from .forest import Forest, Sampling
from .judge import Judge
from .policy import TEST, Descent, Policy
from .protocol import Protocol, by_name, spread, table


class Pruning:
    def __init__(self, student: Policy, protocol: Protocol, judge: Judge) -> None:
        self.student, self.protocol, self.judge = student, protocol, judge

    def judge_quality(self) -> str:
        aurocs = self.judge.auroc_by_token(self.protocol.held_out_prompts)
        heads = [f"After token {k}" for k in range(1, len(aurocs) + 1)]
        return table(["The judge", *heads], [["AUROC", *(f"{each:.2f}" for each in aurocs)]])

    def search(self, sampling: Sampling, seed: int) -> dict[str, float]:
        torch.manual_seed(seed)
        problems = self.student.task.problems(self.protocol.held_out_prompts, TEST)
        return Forest(self.judge, problems, sampling).figures()

    def tokens(self) -> str:
        rows = []
        for sampling in get_args(Sampling):
            seen = by_name(self.search(sampling, seed + 1) for seed in range(self.protocol.seeds))
            cost = sum(seen["sampled"]) / max(sum(seen["right"]), 1e-9)
            counts = (spread(seen[name], 1) for name in ("sampled", "judged", "right"))
            rows.append([sampling.title(), *counts, spread(seen["solved"]), f"{cost:.1f}"])
        heads = ["Sampled tokens", "Judged tokens", "Right rollouts", "Solved"]
        return table(["For each prompt", *heads, "Sampled for each right one"], rows)

    def train(self, sampling: Sampling, rate: float, seed: int) -> tuple[Policy, dict[str, float]]:
        policy, plan = self.student.with_adapter(seed), self.protocol
        judge = Judge(policy, self.judge.weights())
        descent = Descent(policy.model, rate, plan.steps)
        problems = policy.task.problems(plan.steps * plan.prompts_per_step, seed)
        sampled = 0.0
        for step in range(plan.steps):
            forest = Forest(judge, problems[step :: plan.steps], sampling)
            descent.step(forest.loss())
            sampled += forest.figures()["sampled"] / plan.steps
        return policy, {"sampled": sampled}

    def learning(self) -> str:
        start = self.student.accuracy(TEST, self.protocol.held_out_prompts)
        rows: list[list[object]] = [["The start", f"{start:.2f}", "", ""]]
        for sampling in ("flat", "judged"):
            rate, seen = self.protocol.run(sampling, partial(self.train, sampling))
            rows.append(
                [sampling.title(), spread(seen["accuracy"]), spread(seen["sampled"], 1), rate]
            )
        return table(["Trained on", "Accuracy", "Sampled tokens a prompt", "Rate"], rows)
