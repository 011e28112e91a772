"""RLPR as a method: the policy scores the reference answer after its own reasoning."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import recipes
from .._call import Result
from ..filter import SpreadSchedule
from ._methods import Method, Step


@dataclass
class Rlpr(Method):
    """Needs no verifier. Reward functions are only logged.

    A rollout's reasoning is its text before `answer_cue`, or all of it. The dataset's reference
    answer is scored after that and the cue, and again after `empty_reasoning` and the cue.
    """

    answer_cue: str = "<answer>"
    reference_column: str = "reference"
    empty_reasoning: str = ""
    #: Like a reward function, with 0 or 1.
    format_ok: Callable[..., Sequence[float]] | None = None
    format_weight: float = 0.1
    #: One generation is one of its steps.
    schedule: SpreadSchedule = field(default_factory=SpreadSchedule)
    rewards_optional = True

    def observe(self, step: Step) -> dict[str, Any]:
        tokenizer = getattr(
            step.trainer.processing_class, "tokenizer", step.trainer.processing_class
        )

        def encode(text: str) -> list[int]:
            return tokenizer(text, add_special_tokens=False)["input_ids"]

        def after(reasonings: list[str]) -> Any:
            contexts = [
                prompt + encode(text + self.answer_cue)
                for prompt, text in zip(step.prompt_ids, reasonings, strict=True)
            ]
            return step.score(step.trainer.model, contexts, references)

        references = [encode(text) for text in step.column(self.reference_column)]
        texts = tokenizer.batch_decode(step.completion_ids, skip_special_tokens=True)
        reasoned, mask = after([text.partition(self.answer_cue)[0] for text in texts])
        unreasoned, _ = after([self.empty_reasoning] * len(texts))
        return {
            "reference_logprobs": reasoned.logprob,
            "baseline_logprobs": unreasoned.logprob,
            "reference_mask": mask,
            "format_ok": step.ask(self.format_ok) if self.format_ok else None,
        }

    def advantages(self, step: Step, **observed: Any) -> Result:
        result = recipes.rlpr(
            groups=step.group_size,
            threshold=self.schedule.threshold,
            format_weight=self.format_weight,
            **observed,
        )
        if step.training:
            self.schedule.record(result)
            self.schedule.finish_step()
        return result

    def state_dict(self) -> dict[str, Any]:
        return self.schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.schedule.load_state_dict(state)
