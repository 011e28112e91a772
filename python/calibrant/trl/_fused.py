"""A GRPOTrainer whose log-probs and loss come from Calibrant's head."""

import functools
from typing import Any

import torch
from torch import Tensor
from trl import GRPOTrainer
from trl.trainer.utils import FusedCausalLMOutput

from .._engine.deferred import deferred
from .._engine.loss import Loss
from .._head import head_loss
from ..objective import Objective
from ._heads import at, through_head, with_columns
from ._losses import (
    check_stock_formula,
    is_geometric,
    needs_stock_head,
    objective_for,
    reads_sampler,
)
from ._scoring import stats_at
from ._trial import Findings, tried

#: The model's inputs that have a value for each token.
_BY_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


class FusedTrainer(GRPOTrainer):
    """TRL's own loss still runs, on the head's log-probs and with no gradient, for its metrics."""

    objective: Objective | None = None
    #: Within `_compute_loss`, the objective with its columns, and then the loss.
    _loss_wanted: tuple[Objective, dict[str, Any]] | None = None
    _loss_found: tuple[Tensor, Loss]

    def _tried(self, model: Any) -> Findings:
        with self.accelerator.autocast():
            return tried(model)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        *given: Any,
        **named: Any,
    ) -> Any:
        """TRL splits the batch and prepares its images, and calls `_score` for the model."""
        score = functools.partial(self._score, model, self._tried(model), logits_to_keep)
        with deferred():
            return super()._get_per_token_logps_and_entropies(
                score, input_ids, attention_mask, logits_to_keep, *given, **named
            )

    def _score(
        self,
        model: Any,
        found: Findings,
        width: int,
        *,
        labels: Tensor,
        fused_lm_head: bool,
        support_ids: Tensor | None = None,
        **inputs: Any,
    ) -> Any:
        """Of the last `width` tokens. TRL pads on both sides, so each row is rolled to one.

        On the right, padding comes after every token, and a model may ignore masks and positions.
        """
        mask, length = inputs["attention_mask"], labels.shape[1]
        shift = mask.argmax(1) if found.side == "right" else -mask.flip(1).argmax(1)
        columns = torch.arange(-length, 0, device=labels.device)
        order = (columns + shift[:, None]) % length
        places = (columns[-width - 1 : -1] - shift[:, None]).clamp(max=-1)
        inputs |= {name: at(inputs[name], order) for name in _BY_TOKEN if name in inputs}
        if found.fused and needs_stock_head(self):
            supports = {} if support_ids is None else {"support_ids": at(support_ids, order)}
            output = model(**inputs, **supports, labels=at(labels, order), fused_lm_head=True)
            logprobs, entropy = (
                None if each is None else at(each, places + 1)
                for each in (output.log_probs, output.entropy)
            )
            aux_loss = output.aux_loss
        else:
            head = {
                "tokens": labels[:, -width:],
                "support": None if support_ids is None else support_ids[:, -width:],
                "temperature": self.temperature,
            }
            logprobs, entropy, aux_loss = self._by_own_head(
                model, found.fused, inputs, places, head
            )
        return FusedCausalLMOutput(log_probs=logprobs, entropy=entropy, aux_loss=aux_loss)

    def _by_own_head(
        self, model: Any, fused: bool, inputs: Any, places: Tensor, head: dict[str, Any]
    ) -> tuple[Tensor, Tensor, Any]:
        """As `stats_at`. If a loss is wanted it is kept, and it alone has the gradient."""
        exact = self.args.cast_lm_head_to_fp32
        if self._loss_wanted is None:
            return stats_at(model, inputs, places, in_float32=exact, **head)
        how, columns = self._loss_wanted
        if not fused:
            logprobs, entropy, _ = stats_at(model, inputs, places, **head)
            result = how(logprobs, entropy=entropy, **columns)
            self._loss_found = result.loss, result
            return logprobs.detach(), entropy.detach(), None
        results: list[Loss] = []

        def job(**given: Any) -> tuple[Tensor, Tensor]:
            results.append(
                with_columns(head_loss, objective=how, skip=False, **head, **columns)(**given)
            )
            return results[0].loss, results[0].loss  # DDP and FSDP must find it among the outputs

        self._loss_found = through_head(model, inputs, places, job, in_float32=exact)[0], results[0]
        assert results[0].stats is not None
        logprobs, entropy = (each.to(places.device) for each in results[0].stats)
        return logprobs, entropy, None

    def _compute_loss(self, model: Any, inputs: Any) -> Tensor:
        mask = inputs["completion_mask"] * inputs.get("tool_mask", 1)
        how = objective_for(self, inputs, mask)
        if isinstance(how, str):
            check_stock_formula(self, inputs, how)
            return super()._compute_loss(model, inputs)
        columns = {
            "mask": mask,
            "advantages": inputs["advantages"],
            "old_logprobs": inputs.get("old_per_token_logps"),
            "ref_policy_logprobs": inputs.get("ref_per_token_logps"),
        }
        if reads_sampler(how):
            columns["sampler_logprobs"] = inputs.get("sampling_per_token_logps")
        self._loss_wanted = how, columns
        try:
            super()._compute_loss(model, inputs)
        finally:
            self._loss_wanted = None
        loss, result = self._loss_found
        del self._loss_found
        # TRL's own figures describe neither an objective's clips nor geometric weights.
        if self.objective is not None:
            self._log_by_token("clipped_ratios", result.diagnostics.get("clipped_tokens", 0), mask)
        if is_geometric(self):
            self._log_by_token("sampler_weight", result.diagnostics["sampler_weight"], mask)
        return loss.to(mask.device)

    def _log_by_token(self, name: str, mean: float, mask: Tensor) -> None:
        """Each rank's mean counts by its tokens, as in TRL's own figures."""
        own = torch.stack([(mask.sum() * mean).nan_to_num(), mask.sum()])
        totals = self.accelerator.reduce(own, "sum")
        metrics = self._metrics["train" if self.model.training else "eval"]
        metrics[f"calibrant/{name}"].append(float(totals[0] / totals[1].clamp(min=1)))
