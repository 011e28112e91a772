"""Tries a model on a few tokens, to learn what its config and its class do not say."""

import math
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._heads import evaluating, innermost, own_logits, takes, through_head

#: The trial's rows have this many tokens in common, and then as many that differ.
_HALF = 3
#: Logits are scaled up to about this, so that a cap shows even while the model's own are small.
_LARGE = 256


@dataclass(frozen=True)
class Findings:
    #: Whether the fused head gives the model's own logits.
    fused: bool
    #: Whether padding on the left, which `generate` needs, changes them.
    minds_padding: bool = False
    #: The side on which it is padded for scoring. A few models take padding only on the left.
    side: str = "right"


_findings: weakref.WeakKeyDictionary[Any, Findings] = weakref.WeakKeyDictionary()


def tried(model: Any) -> Findings:
    """Call it under the trainer's autocast, and on all ranks at once. Each model is tried once."""
    inner = innermost(model)
    if not hasattr(inner, "base_model"):  # a teacher may be any module that gives logits
        return Findings(fused=False)
    if inner not in _findings:
        vocabulary, device = (
            inner.config.get_text_config().vocab_size,
            next(inner.parameters()).device,
        )
        ids = torch.arange(vocabulary // 3, vocabulary // 3 + 2 * _HALF, device=device).repeat(2, 1)
        ids[1, _HALF:] += 1
        exact = (
            device.type == "cpu"
            and not torch.is_autocast_enabled("cpu")
            and all(each.dtype == torch.float32 for each in inner.parameters())
        )
        # Elsewhere, padding must move the logits by a quarter of their spread, as rounding cannot.
        with evaluating(model), torch.compiler.set_stance("force_eager"):
            padding = _try_padding(model, ids % vocabulary, 1e-3 if exact else 0.25)
            fused = _try_head(model, ids % vocabulary, 1e-5 if exact else 0.01)
        # Autocast would go on using the weights that it has just cast, which have no gradient.
        torch.clear_autocast_cache()
        _findings[inner] = Findings(fused, *padding)
    return _findings[inner]


def _agree(ours: Tensor, theirs: Tensor, tolerance: float) -> bool:
    gap = float((ours - theirs).norm()) if ours.shape == theirs.shape else math.inf
    return math.isfinite(gap) and gap <= tolerance * float(theirs.norm())


def _unmasked(ids: Tensor) -> dict[str, Tensor]:
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _centred(model: Any, inputs: dict[str, Tensor], places: Tensor) -> Tensor:
    """The logits less their mean, which would hide a difference. So would a token ruled out."""
    logits = own_logits(model, inputs, places)[0].float()
    logits = logits.masked_fill(logits < -1e4, 0)
    return logits - logits.mean(-1, keepdim=True)


def _try_padding(model: Any, ids: Tensor, tolerance: float) -> tuple[bool, str]:
    """Refuses a model that would be trained on other log-probs than it samples from."""
    places = torch.arange(-2 * _HALF, -_HALF).repeat(2, 1)
    name = type(innermost(model)).__name__
    plain = _centred(model, _unmasked(ids), places)
    if not _agree(plain[1], plain[0], tolerance):
        raise ValueError(
            f"{name} is not causal: a token's logits depend on the tokens after it; check its "
            "`is_decoder`, or try another `attn_implementation`"
        )

    alone = _centred(model, _unmasked(ids[:1, :_HALF]), places[:1] + _HALF)[0]

    # The same tokens padded on each side: as they are scored, and as `generate` gives them.
    mask = torch.ones_like(ids)
    mask[0, _HALF:] = mask[1, :_HALF] = 0
    scored = {"input_ids": torch.stack([ids[0], ids[0].roll(_HALF)]), "attention_mask": mask}
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    sampled = scored | {"position_ids": positions} if takes(model, "position_ids") else scored
    places[1] += _HALF
    right, left, sampled_right, sampled_left = (
        _agree(row, alone, tolerance)
        for inputs in (scored, sampled)
        for row in _centred(model, inputs, places)
    )
    if _agree(plain[0], alone, tolerance) and right and sampled_right:
        return not sampled_left, "right"
    if _agree(plain[0], alone, tolerance) and left and sampled_left:
        return False, "left"
    raise ValueError(
        f"{name}'s logits change with the batch's length, with padding or with the positions that "
        "`generate` gives it, so its samples cannot be scored"
    )


def _try_head(model: Any, ids: Tensor, tolerance: float) -> bool:
    inner = innermost(model)
    layer = inner.get_output_embeddings()
    if (
        inner.base_model is inner
        or getattr(type(layer), "forward", 0) is not torch.nn.Linear.forward
    ):
        return False
    # A parameter that the fused head leaves out may do nothing yet, but would never be trained.
    reached = {id(each) for part in (inner.base_model, layer) for each in part.parameters()}
    if any(each.requires_grad and id(each) not in reached for each in inner.parameters()):
        return False
    inputs = _unmasked(ids)
    places, gain = torch.arange(-ids.shape[1], 0).repeat(2, 1), 1.0

    def logits(hidden: Tensor, weight: Tensor, bias: Any, scale: float, softcap: Any) -> Any:
        made = scale * torch.nn.functional.linear(gain * hidden.to(weight), weight, bias).float()
        return made if softcap is None else softcap * torch.tanh(made / softcap), None

    with layer.register_forward_pre_hook(lambda _, given: (gain * given[0],)):
        for _ in ("as it is", "scaled up"):
            theirs = own_logits(model, inputs, places)[0].float()
            try:
                ours = through_head(model, inputs, places, logits)[0].to(theirs.device)
            except (AttributeError, RuntimeError, TypeError):  # its backbone does not stand alone
                return False
            largest = float(ours.abs().max())
            if not (0 < largest < math.inf and _agree(ours, theirs, tolerance)):
                return False
            gain = 2.0 ** round(math.log2(_LARGE / largest))  # a power of two adds no rounding
    return True
