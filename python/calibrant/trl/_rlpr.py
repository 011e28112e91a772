"""RLPR as a method: the policy scores the reference answer after its own reasoning."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import advantage, filter, reward
from .._engine.pipeline import Pipeline
from .._engine.ranks import gathered, gathered_items
from .._engine.result import Result
from ..filter import SpreadSchedule
from ._methods import Grpo, OwnRewards
from ._splice import Splice, in_format, repeats, spliced, text_of, through_cue
from ._step import Step, digest

_TAGS = ("<think>", "</think>", "<answer>", "</answer>")
#: How many rollouts may go by without the cue, at the start, though their prompts ask for it.
_PATIENCE = 256


@dataclass
class Rlpr(OwnRewards):
    """Needs no verifier. Reward functions are only logged.

    The dataset's reference answer is scored in the place of what follows `answer_cue`. A rollout
    with no cue, or two, scores 0. The baseline is the reference straight after the prompt, or after
    `empty_reasoning` and the cue if that is given, and is scored once, before training or,
    for a streamed dataset, when its prompt first comes. The text up to the cue, special tokens
    included, is tokenised together with white space and the reference. It is an error if none of
    the first 256 rollouts has the cue, or none of the first batch while no prompt mentions it.
    """

    answer_cue: str = "<answer>"
    #: The dataset's column with the reference answer.
    reference_column: str = "reference"
    empty_reasoning: str = ""
    #: Like a reward function, with 0 or 1. It takes the place of `tags`.
    format_ok: Callable[..., Any] | None = None
    #: The share of the reward that the format decides.
    format_weight: float = 0.1
    #: One generation is one of its steps. The authors' `factor` is 0.5 for Qwen, which is the
    #: default, 0.9 for Llama and 1 for Gemma.
    schedule: SpreadSchedule = field(default_factory=SpreadSchedule)
    #: Each must occur once, in order. By default the cue or, for <answer>, <think> to </answer>.
    tags: Sequence[str] | None = None
    #: Is taken from a reward above 0 if ten words in a row occur ten times.
    repetition_penalty: float = 1.0
    rewards_optional = True

    def __post_init__(self) -> None:
        if not self.answer_cue:
            raise ValueError("answer_cue is empty; expected the text that comes before the answer")
        if self.tags is not None and (
            self.format_ok or isinstance(self.tags, str) or not self.tags or not all(self.tags)
        ):
            raise ValueError("tags must be a list of texts, and cannot go with format_ok")
        if not 0 <= self.repetition_penalty < math.inf:
            raise ValueError(
                f"repetition_penalty is {self.repetition_penalty}; expected a finite number, 0 or "
                "above"
            )
        reward.ReferenceProbability(format_weight=self.format_weight)  # checks that weight
        #: Each prompt's mean probability of its reference.
        self._baselines: dict[str, float] = {}
        self._has_trained = False
        #: How many rollouts have gone by before the first cue, and None after it.
        self._uncued: int | None = 0

    def _rehearse(self, step: Step) -> None:
        step._expect(self.reference_column)
        if self.format_ok is not None:
            step._expect_to_ask(self.format_ok)

    def observe(self, step: Step) -> dict[str, Any]:
        if not step.training and self.reference_column not in step.examples[0] and step._rewards:
            return {}
        tokenizer = step.trainer._tokenizer
        references = [self._reference(value) for value in step.column(self.reference_column)]
        prompts = [text_of(tokenizer, ids) for ids in step.prompt_ids]
        texts = [text_of(tokenizer, ids) for ids in step.completion_ids]
        cued = [through_cue(text, self.answer_cue) for text in texts]
        step._log("answer_cue", [text is not None for text in cued])
        if step.training:
            self._check_cue(prompts, cued)
        splices = [
            (ids, []) if text is None else spliced(tokenizer, prompt + text, reference)
            for ids, prompt, text, reference in zip(
                step.prompt_ids, prompts, cued, references, strict=True
            )
        ]
        logprobs, mask = self._scored(step, splices)
        logprobs[mask[:, 0] == 0, 0], mask[:, 0] = -math.inf, 1
        baselines = logprobs.new_tensor(
            self._baselines_of(step, list(zip(prompts, references, strict=True)))
        )
        tags = self.tags or (
            _TAGS if self.answer_cue in _TAGS else [self.answer_cue.rstrip() or self.answer_cue]
        )
        return {
            "reference_logprobs": logprobs,
            "baseline_logprobs": baselines.log()[:, None].expand_as(logprobs),
            "reference_mask": mask,
            "format_ok": step.ask(self.format_ok)
            if self.format_ok
            else [float(in_format(*both, tags)) for both in zip(prompts, texts, strict=True)],
        }

    def _check_cue(self, prompts: list[str], cued: list[str | None]) -> None:
        """Until a rollout has the cue, all score 0 and nothing is learned."""
        if self._uncued is None or any(gathered(any(text is not None for text in cued))):
            self._uncued = None
            return
        uncued = self._uncued + sum(gathered(len(cued)))
        asked = any(gathered(any(self.answer_cue.strip() in prompt for prompt in prompts)))
        if not asked or uncued >= _PATIENCE:
            raise ValueError(
                f"none of the first {uncued} rollouts has the answer_cue {self.answer_cue!r} once, "
                "so all score 0; let the prompt ask for it, and leave room in max_completion_length"
            )
        self._uncued = uncued

    def _sets_its_own_stages(self) -> bool:
        def settings(method: Rlpr) -> Any:
            return method.format_weight, method.repetition_penalty, method.schedule._settings

        return settings(self) != settings(Rlpr())

    def _reference(self, value: Any) -> str:
        if not isinstance(value, str | int | float) or value != value or not str(value).strip():
            raise ValueError(
                f"the column {self.reference_column!r} holds {value!r}; expected an answer's text"
            )
        return str(value).strip()

    @staticmethod
    def _scored(step: Step, splices: Sequence[Splice]) -> tuple[torch.Tensor, torch.Tensor]:
        stats, mask = step.score(
            step.trainer.model,
            [context for context, _ in splices],
            [target for _, target in splices],
        )
        return stats.logprob.to(step.mask.device), mask.to(step.mask.device)

    def _baselines_of(self, step: Step, own: list[tuple[str, str]]) -> list[float]:
        """Of prompts and their references. The first step scores all that the run will meet."""
        trainer = step.trainer
        asked = gathered_items(own)
        coming = self._coming(trainer) if step.training and not self._has_trained else ()
        self._has_trained |= step.training
        new = [
            each
            for each in dict.fromkeys([*asked, *coming])
            if digest(*each) not in self._baselines
        ]
        if new:
            share = new[trainer.accelerator.process_index :: trainer.accelerator.num_processes]
            lead = self.empty_reasoning and self.empty_reasoning + self.answer_cue
            logprobs, mask = self._scored(
                step,
                [
                    spliced(trainer._tokenizer, prompt + lead, reference)
                    for prompt, reference in share
                ],
            )
            means = ((logprobs.exp() * mask).sum(1) / mask.sum(1).clamp(min=1)).tolist()
            for found in gathered(
                {digest(*each): mean for each, mean in zip(share, means, strict=True)}
            ):
                self._baselines |= found
        return [self._baselines[digest(*each)] for each in own]

    def _coming(self, trainer: Any) -> Iterable[tuple[str, str]]:
        """A stream, or an environment, shows its prompts only as they come."""
        dataset, tokenizer, args = trainer.train_dataset, trainer._tokenizer, trainer.args
        if not hasattr(dataset, "__len__") or trainer.environment_factories or trainer.rollout_func:
            return
        draws = (
            trainer.state.max_steps * args.gradient_accumulation_steps
            + args.steps_per_generation * args.num_iterations
        ) * args.generation_batch_size
        for row in dict.fromkeys(itertools.islice(trainer._get_train_sampler(), draws)):
            example = dataset[row]
            ids = trainer._tokenize_prompts([example["prompt"]])[0][0]
            yield text_of(tokenizer, ids), self._reference(example[self.reference_column])

    def advantages(self, step: Step, **observed: Any) -> Result:
        if not observed:
            return Grpo().advantages(step)
        repeating = [
            repeats(text) for text in step.trainer._tokenizer.batch_decode(step.completion_ids)
        ]

        def penalised(reward: torch.Tensor) -> torch.Tensor:
            return reward - self.repetition_penalty * reward.new_tensor(repeating) * (reward != 0)

        result = Pipeline(
            reward.ReferenceProbability(format_weight=self.format_weight),
            penalised,
            filter.Spread(threshold=self.schedule.threshold),
            advantage.DrGrpo() if step.trainer.scale_rewards == "none" else advantage.Grpo(),
        )(groups=step.group_size, **observed)
        if step.training:
            self.schedule.record(result)
            self.schedule.finish_step()
        return result

    def state_dict(self) -> dict[str, Any]:
        return {**self.schedule.state_dict(), "baselines": dict(self._baselines)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.schedule.load_state_dict(state)
        self._baselines, self._has_trained = dict(state.get("baselines", {})), False
        if self._baselines:  # it has trained, so a batch without the cue is chance
            self._uncued = None
