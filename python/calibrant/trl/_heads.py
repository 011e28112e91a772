"""Runs a transformers model up to its last hidden states, and Calibrant's head from there."""

import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from accelerate.utils import align_module_device, extract_model_from_parallel
from torch import Tensor
from trl.trainer.utils import FusedCausalLMOutput, maybe_gather_lm_head_ctx

#: Takes `hidden`, `weight`, `bias`, `scale` and `softcap`, and gives two tensors.
Job = Callable[..., tuple[Tensor, Tensor]]
_work: ContextVar[tuple[Job, Tensor, bool]] = ContextVar("work")


def innermost(model: Any) -> Any:
    """Without the wrappers of DDP, FSDP, DeepSpeed, torch.compile and PEFT."""
    model = extract_model_from_parallel(model, keep_torch_compile=False)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(type(innermost(model)).forward).parameters


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Without dropout or gradients, and then as each module was."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def at(values: Tensor, places: Tensor) -> Tensor:
    """Each row's values at its places.

    Places count back from the row's end, since prompt tuning puts positions of its own in front.
    """
    return values[torch.arange(len(values))[:, None], places.to(values.device)]


def own_logits(model: Any, inputs: Mapping[str, Any], places: Tensor) -> tuple[Tensor, Any]:
    """The logits of the model's own forward at these places, and any auxiliary loss."""
    kept = {"logits_to_keep": -int(places.min())} if takes(model, "logits_to_keep") else {}
    output = model(**inputs, **kept, use_cache=False)
    return at(output.logits, places), getattr(output, "aux_loss", None)


def through_head(
    model: Any, inputs: Mapping[str, Any], places: Tensor, job: Job, *, in_float32: bool = False
) -> tuple[Tensor, Tensor]:
    """Runs the job on the hidden states at these places, within the model's forward.

    The call still passes through the wrappers, which gather weights and reduce gradients.
    """
    inner = innermost(model)
    own, outside = vars(inner).get("forward"), _work.set((job, places, in_float32))
    inner.forward = types.MethodType(_forward, inner)
    try:
        output = model(**inputs)
    finally:
        _work.reset(outside)
        del inner.forward
        if own is not None:
            inner.forward = own
    return output.log_probs, output.entropy


def _shaping(config: Any) -> dict[str, Any]:
    """A guess, from the keys that TRL's head reads too. The trial checks it."""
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


def _forward(self: Any, *given: Any, labels: None = None, **named: Any) -> Any:
    job, places, in_float32 = _work.get()
    hidden = at(self.base_model(*given, **named | {"use_cache": False}).last_hidden_state, places)
    layer = self.get_output_embeddings()
    exactly = torch.autocast(hidden.device.type, enabled=False) if in_float32 else nullcontext()
    with align_module_device(layer), maybe_gather_lm_head_ctx(layer.weight, layer.bias), exactly:
        logprobs, entropy = job(
            hidden=hidden.to(layer.weight.device, torch.float32 if in_float32 else hidden.dtype),
            weight=_whole(layer.weight),
            bias=_whole(layer.bias),
            **_shaping(self.config.get_text_config()),
        )
    return FusedCausalLMOutput(log_probs=logprobs, entropy=entropy)


def with_columns(function: Callable[..., Any], **columns: Any) -> Callable[..., Any]:
    """Binds a head's other arguments. A model on several devices has its head on any of them."""

    def bound(hidden: Tensor, **head: Any) -> Any:
        moved = {
            name: each.to(hidden.device) if isinstance(each, Tensor) else each
            for name, each in columns.items()
        }
        return function(hidden, **head, **moved)

    return bound
