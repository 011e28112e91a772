"""GRPO, TRAC and RLPR through the TRL trainer."""

import tempfile
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig

import calibrant
from calibrant.trl import CalibrantTrainer, Grpo, Method, Step, Trac, teacher_pass_rates

from .policy import TEST, Policy
from .protocol import Protocol, spread, table
from .task import verifier

NAMES = ("GRPO", "TRAC", "RLPR")


class ListRlpr(Method):
    """These models write no cue, so the reference follows the whole completion and a full stop."""

    def __init__(self) -> None:
        self.schedule = calibrant.filter.SpreadSchedule()

    def observe(self, step: Step) -> dict[str, Any]:
        tokenizer = step.trainer.processing_class
        references = tokenizer(step.column("reference"))["input_ids"]

        def after(texts: list[str]) -> Any:
            added = tokenizer([text.partition(".")[0] + "." for text in texts])["input_ids"]
            contexts = [prompt + more for prompt, more in zip(step.prompt_ids, added, strict=True)]
            return step.score(step.trainer.model, contexts, references)

        (reasoned, mask), (bare, _) = after(step.completions), after([""] * len(references))
        return {
            "reference_logprobs": reasoned.logprob,
            "baseline_logprobs": bare.logprob,
            "reference_mask": mask,
        }

    def advantages(self, step: Step, **observed: Any) -> calibrant.Result:
        result = calibrant.recipes.rlpr(
            groups=step.group_size, threshold=self.schedule.threshold, **observed
        )
        self.schedule.record(result)
        self.schedule.finish_step()
        return result


class Watched(Method):
    """Records a method's own reward beside the verifier's."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self.rewards: list[torch.Tensor] = []
        self.labels: list[torch.Tensor] = []

    def observe(self, step: Step) -> dict[str, Any]:
        return self.method.observe(step)

    def advantages(self, step: Step, **observed: Any) -> calibrant.Result:
        result = self.method.advantages(step, **observed)
        reward = step.reward if result.reward is None else result.reward
        if "teacher_logprobs" in observed:
            by_token = calibrant.reward.teacher_logprob(
                observed["logprobs"], observed["teacher_logprobs"], mask=step.mask
            ).token_rewards
            reward = by_token.sum(dim=1) / step.mask.sum(dim=1)
        self.rewards.append(reward)
        self.labels.append(step.reward)
        return result

    def figures(self, group_size: int) -> dict[str, float]:
        rewards, labels = torch.cat(self.rewards), torch.cat(self.labels)
        return {
            "auroc": calibrant.metrics.auroc(rewards, labels),
            "group_auroc": calibrant.metrics.auroc(rewards, labels, group_size),
        }


class Comparison:
    def __init__(self, student: Policy, teacher: Policy, protocol: Protocol) -> None:
        if student.tokenizer.get_vocab() != teacher.tokenizer.get_vocab():
            raise ValueError("the teacher must have the student's tokenizer")
        self.student, self.teacher, self.protocol = student, teacher, protocol
        # One set for every seed, which orders it, since the teacher's pass rates are dear.
        problems = student.task.problems(protocol.steps * protocol.prompts_per_step, 0)
        torch.manual_seed(0)
        rates = teacher_pass_rates(
            problems,
            teacher.model,
            teacher.tokenizer,
            verifier,
            max_new_tokens=student.task.wanted,
        )
        self.dataset = Dataset.from_list(problems).add_column("teacher_pass_rate", rates)

    def train(self, name: str, rate: float, seed: int) -> tuple[Policy, dict[str, float]]:
        """RLPR's verifier is only logged."""
        methods = (Grpo(), Trac(self.teacher.model), ListRlpr())
        watched = Watched(methods[NAMES.index(name)])
        policy, plan = self.student.with_adapter(seed), self.protocol
        with tempfile.TemporaryDirectory() as folder:
            config = GRPOConfig(
                output_dir=folder,
                seed=seed,
                max_steps=plan.steps,
                learning_rate=rate,
                per_device_train_batch_size=plan.prompts_per_step * plan.group_size,
                num_generations=plan.group_size,
                max_completion_length=policy.task.wanted,
                disable_dropout=True,
                gradient_checkpointing=False,
                use_cpu=policy.model.device.type == "cpu",
                bf16=False,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            trainer = CalibrantTrainer(
                policy.model,
                verifier,
                config,
                self.dataset,
                processing_class=policy.tokenizer,
                method=watched,
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        policy.model.eval()
        return policy, watched.figures(plan.group_size)

    def accuracies(self) -> str:
        rows: list[list[object]] = [
            [name, f"{policy.accuracy(TEST, self.protocol.held_out_prompts):.2f}", "", "", ""]
            for name, policy in (("The start", self.student), ("The teacher", self.teacher))
        ]
        for name in NAMES:
            rate, seen = self.protocol.run(name, partial(self.train, name))
            figures = (spread(seen[each]) for each in ("accuracy", "auroc", "group_auroc"))
            rows.append([name, *figures, rate])
        return table(["Method", "Accuracy", "Reward's AUROC", "Within groups", "Rate"], rows)
