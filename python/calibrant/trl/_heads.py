"""Runs a transformers model up to its last hidden states, and Calibrant's head from there."""

import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from accelerate.utils import align_module_device, extract_model_from_parallel
from torch import Tensor
from trl.trainer.utils import FusedCausalLMOutput, maybe_gather_lm_head_ctx

#: From a head's arguments, by name, to the log-probs and the entropies.
Job = Callable[..., tuple[Tensor, Tensor | None]]
_job: ContextVar[tuple[Job, bool]] = ContextVar("job")


def innermost(model: Any) -> Any:
    """Without the wrappers of DDP, FSDP, DeepSpeed, torch.compile and PEFT."""
    model = extract_model_from_parallel(model, keep_torch_compile=False)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


@contextmanager
def through_head(model: Any, job: Job, *, in_float32: bool = False) -> Iterator[None]:
    """Within the block, calling the model with `labels` runs the job.

    The call still passes through the wrappers, which gather weights and reduce gradients.
    """
    inner = innermost(model)
    own, outside = vars(inner).get("forward"), _job.set((job, in_float32))
    inner.forward = types.MethodType(_forward, inner)
    try:
        yield
    finally:
        _job.reset(outside)
        del inner.forward
        if own is not None:
            inner.forward = own


def _shaping(config: Any) -> dict[str, Any]:
    scales = (
        getattr(config, name, None)
        for name in ("logit_scale", "output_multiplier", "lm_head_multiplier")
    )
    divisor = getattr(config, "logits_scaling", None) or 1
    usual = divisor if config.model_type == "hyperclovax" else 1 / divisor
    scale = next((each for each in scales if each is not None), usual)
    return {"scale": scale, "softcap": getattr(config, "final_logit_softcapping", None)}


def _whole(parameter: Any) -> Any:
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter


def _forward(
    self: Any, *given: Any, labels: Tensor, support_ids: Tensor | None = None, **named: Any
) -> Any:
    job, in_float32 = _job.get()
    named.pop("fused_lm_head", None)
    hidden = self.base_model(*given, **named | {"use_cache": False}).last_hidden_state[:, :-1]
    layer = self.get_output_embeddings()
    exactly = torch.autocast(hidden.device.type, enabled=False) if in_float32 else nullcontext()
    with align_module_device(layer), maybe_gather_lm_head_ctx(layer.weight, layer.bias), exactly:
        place = layer.weight.device
        tokens = labels[:, 1:].to(place)
        logprobs, entropy = job(
            hidden=hidden.to(place, torch.float32 if in_float32 else hidden.dtype),
            weight=_whole(layer.weight),
            bias=_whole(layer.bias),
            tokens=tokens,
            mask=tokens >= 0,
            support=None if support_ids is None else support_ids[:, 1:].to(place),
            **_shaping(self.config.get_text_config()),
        )
    return FusedCausalLMOutput(log_probs=logprobs, entropy=entropy)
