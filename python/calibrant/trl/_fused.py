"""A GRPOTrainer whose log-probs and loss come from Calibrant's head."""

import functools
from typing import Any

from torch import Tensor
from trl import GRPOTrainer

from .._engine.deferred import deferred
from .._engine.loss import Loss
from .._head import head_loss, head_stats
from ..objective import Objective
from ._heads import through_head
from ._losses import check_stock_formula, needs_stock_head, objective_for, reads_sampler


class FusedTrainer(GRPOTrainer):
    """TRL's own loss still runs, on the head's log-probs and with no gradient, for its metrics."""

    objective: Objective | None = None
    #: Within `_compute_loss`, the arguments of `head_loss`, and then its result.
    _head_arguments: dict[str, Any] | None = None
    _head_result: tuple[Tensor, Loss]

    def _get_per_token_logps_and_entropies(self, model: Any, *given: Any, **named: Any) -> Any:
        stock = functools.partial(
            super()._get_per_token_logps_and_entropies, model, *given, **named
        )
        if needs_stock_head(self):
            return stock()
        exact, arguments = self.args.cast_lm_head_to_fp32, self._head_arguments
        if arguments is None:
            with (
                deferred(),
                through_head(
                    model,
                    functools.partial(head_stats, temperature=self.temperature),
                    in_float32=exact,
                ),
            ):
                return stock()
        results: list[Loss] = []

        def loss_job(*, mask: Tensor, **head: Any) -> tuple[Tensor, Tensor]:
            width = arguments["mask"].shape[1]
            head |= {
                name: head[name][:, -width:]
                for name in ("hidden", "tokens", "support")
                if head[name] is not None
            }
            columns: dict[str, Any] = {
                name: each.to(mask.device) if isinstance(each, Tensor) else each
                for name, each in arguments.items()
            }
            results.append(head_loss(**head, **columns, temperature=self.temperature, skip=False))
            # DDP and FSDP must find the loss among the model's outputs.
            return results[0].loss.expand(mask.shape), results[0].loss.expand(mask.shape)

        with deferred(), through_head(model, loss_job, in_float32=exact):
            self._head_result = stock()[0][0, 0], results[0]
        assert results[0].stats is not None
        return *(each.to(arguments["mask"].device) for each in results[0].stats), None

    def _compute_loss(self, model: Any, inputs: Any) -> Tensor:
        mask = inputs["completion_mask"] * inputs.get("tool_mask", 1)
        how = objective_for(self, inputs, mask)
        if isinstance(how, str):
            check_stock_formula(self, inputs, how)
            return super()._compute_loss(model, inputs)
        self._head_arguments = {
            "objective": how,
            "mask": mask,
            "advantages": inputs["advantages"],
            "old_logprobs": inputs.get("old_per_token_logps"),
            "sampler_logprobs": inputs.get("sampling_per_token_logps")
            if reads_sampler(how)
            else None,
            "ref_policy_logprobs": inputs.get("ref_per_token_logps"),
        }
        try:
            super()._compute_loss(model, inputs)
        finally:
            self._head_arguments = None
        loss, result = self._head_result
        del self._head_result
        if self.objective is not None:
            share = loss.new_tensor(result.diagnostics.get("clipped_tokens", 0))
            self._metrics["train" if self.model.training else "eval"][
                "calibrant/clipped_ratios"
            ].append(self.accelerator.gather(share).nanmean().item())
        return loss.to(mask.device)
