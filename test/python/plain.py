"""The losses, divergences and head as their formulas, in float64 and for autograd."""

import math

import torch

from calibrant import objective


def leaf(tensor):
    return tensor.detach().cpu().double().requires_grad_()


def row_mean(values, mask):
    return (values * mask).sum(-1, keepdim=True) / mask.sum(-1, keepdim=True).clamp(min=1)


def clipped(ratio, gain, low, high):
    return -torch.minimum(ratio * gain, ratio.clamp(1 - low, 1 + high) * gain)


def policy_loss(how, now, old, gain, mask):
    ratio = (now - old).exp()
    match how:
        case objective.Reinforce():
            return -gain * now
        case objective.Ppo():
            loss = clipped(ratio, gain, how.clip_low, how.clip_high)
            if how.dual_clip is None:
                return loss
            return torch.where(gain < 0, torch.minimum(loss, -how.dual_clip * gain), loss)
        case objective.Gspo():
            whole = row_mean(now - old, mask).exp().detach()
            return clipped(whole * (now - now.detach()).exp(), gain, how.clip_low, how.clip_high)
        case objective.Cispo():
            return -ratio.clamp(max=1 + how.clip_high).detach() * gain * now
        case objective.Sapo():
            tau = torch.where(gain > 0, gain.new_tensor(how.tau_positive), how.tau_negative)
            return -gain * 4 / tau * (tau * (ratio - 1)).sigmoid()
        case objective.Gmpo():
            x = torch.where(
                gain > 0, (now - old).clamp(max=how.clip), (now - old).clamp(min=-how.clip)
            )
            return -gain * row_mean(x, mask).exp()
        case objective.Dppo():
            p, q = now.exp(), old.exp()
            moved = (p - q).abs() > (how.delta or 0.2)
            if how.divergence == "kl":
                moved = q * (q / p).log() + (1 - q) * ((1 - q) / (1 - p)).log() > (
                    how.delta or 0.05
                )
            return -ratio * gain * ~(moved & (gain * (ratio - 1) > 0))
    return how.function(now, old, gain)


def sampler_weight(how, old, sampler, mask):
    shift = (old - sampler) * mask
    total, count = shift.sum(-1, keepdim=True), mask.sum(-1, keepdim=True).clamp(min=1)
    logs = {"token": shift, "sequence": total, "geometric": total / count}
    weight = logs[how.sampler_level].exp()
    bounded = weight.clamp(how.sampler_floor, how.sampler_cap)
    return {"truncated": bounded, "masked": weight * (weight == bounded), "none": 1}[
        how.sampler_weight
    ]


def loss(
    how,
    logprobs,
    *,
    advantages,
    mask,
    old_logprobs=None,
    sampler_logprobs=None,
    ref_policy_logprobs=None,
    entropy=None,
):
    mask = mask.cpu().bool()

    def clean(column):
        return torch.where(mask, column.cpu().double(), -1)

    now = clean(logprobs)
    old = now.detach() if old_logprobs is None else clean(old_logprobs)
    sampler = old if sampler_logprobs is None else clean(sampler_logprobs)
    gain = clean(advantages if advantages.ndim == 2 else advantages[:, None])
    each = policy_loss(how, now, old, gain, mask)
    if sampler_logprobs is not None:
        each = each * sampler_weight(how, old, sampler, mask)
    if how.off_policy_limit is not None:
        each = each * ~((gain < 0) & (row_mean(sampler - now, mask) > how.off_policy_limit))
    if how.kl_weight:
        d = now - clean(ref_policy_logprobs)
        k3 = (-d).expm1() + d
        kl = {"k1": d, "k2": d * d / 2, "k3": k3, "ratio_k3": (now - old).exp() * k3}
        each = each + how.kl_weight * kl[how.kl]
    if how.entropy_bonus:
        each = each - how.entropy_bonus * clean(entropy)
    if how.aggregate == "rollout_mean":
        return row_mean(each, mask).sum() / (how.divisor or mask.any(-1).sum())
    return (each * mask).sum() / (how.divisor or mask.sum())


def shaped(logits, temperature=1.0, softcap=None, scale=1.0):
    x = scale * logits
    return (x if softcap is None else softcap * (x / softcap).tanh()) / temperature


def stats(z, tokens, support=None):
    """`support` marks the tokens that the sampler could have drawn."""
    every, chosen = z.log_softmax(-1), tokens.cpu()[..., None]
    entropy = -(every.exp() * every).sum(-1)
    if support is not None:
        every = z.masked_fill(~support.scatter(-1, chosen, True), -math.inf).log_softmax(-1)
    return every.gather(-1, chosen)[..., 0], entropy


def divergence(p, q, kind, beta=0.5):
    """Of probabilities."""

    def kl(one, other):
        return (one * (one.log() - other.log())).sum(-1)

    if kind == "jsd":
        mixed = beta * q + (1 - beta) * p
        return beta * kl(q, mixed) + (1 - beta) * kl(p, mixed)
    return kl(q, p) if kind == "forward_kl" else kl(p, q)


def buckets(probabilities, listed):
    rest = probabilities.scatter(-1, listed, 0).sum(-1, keepdim=True)
    return torch.cat([probabilities.gather(-1, listed), rest], -1)


def assert_near(got, wanted, share):
    """Within a share of the largest wanted value."""
    wanted = wanted.detach()
    assert wanted.abs().max() > 0
    torch.testing.assert_close(
        got.detach().cpu().double(), wanted, atol=share * float(wanted.abs().max()), rtol=0
    )
