"""A second adapter on the policy's backbone, which says in one pass whether a prefix will do."""

from typing import Any

import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict

import calibrant

from .policy import ADAPTER, TEST, Descent, Policy, lora
from .protocol import progress

JUDGE = "judge"


class Judge:
    """Its answer is its logits of "yes" and "no" after the prefix's last token."""

    def __init__(self, policy: Policy, weights: dict[str, Any] | None = None) -> None:
        self.policy = policy
        self._options = policy.encode([" yes", " no"], starts=False)[:, 0]
        policy.model.add_adapter(JUDGE, lora(policy.model))
        policy.model.eval()
        if weights is not None:
            set_peft_model_state_dict(policy.model, weights, JUDGE)

    def weights(self) -> dict[str, Any]:
        return get_peft_model_state_dict(self.policy.model, adapter_name=JUDGE)

    def read(self, logits: torch.Tensor) -> calibrant.Result:
        """`reward` is the probability that a rollout with this prefix passes the verifier."""
        return calibrant.reward.judge_reply("yes_no", option_logits=logits[:, self._options])

    def _after_each_token(self, rows: torch.Tensor) -> torch.Tensor:
        """But the last, which the verifier sees."""
        self.policy.model.set_adapter(JUDGE)
        kept = self.policy.task.wanted - 1
        return self.policy.model(
            input_ids=rows[:, :-1], logits_to_keep=kept, use_cache=False
        ).logits

    def learn(self, steps: int, rate: float = 2e-3, prompts: int = 4) -> None:
        """From the verifier's verdicts on rollouts that nothing has pruned."""
        problems = self.policy.task.problems(steps * prompts, 0)
        rows, labels = self.policy.sample(problems, 4)
        self.policy.model.set_adapter(JUDGE)
        descent = Descent(self.policy.model, rate, steps)
        for step, (some, verdicts) in enumerate(
            zip(rows.chunk(steps), labels.chunk(steps), strict=True)
        ):
            yes, no = self._after_each_token(some)[..., self._options].unbind(-1)
            wanted = verdicts.to(yes)[:, None].expand_as(yes)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(yes - no, wanted)
            descent.step(loss)
            if step % 10 == 0:
                progress(f"the judge, step {step}: loss {loss.item():.3f}")
        self.policy.model.set_adapter(ADAPTER)

    @torch.no_grad()
    def auroc_by_token(self, prompts: int) -> list[float]:
        """On held-out prompts."""
        rows, labels = self.policy.sample(self.policy.task.problems(prompts, TEST), 2)
        logits = self._after_each_token(rows)
        self.policy.model.set_adapter(ADAPTER)
        return [
            calibrant.metrics.auroc(self.read(after).reward.cpu(), labels)
            for after in logits.unbind(1)
        ]
