"""The output head against float64 autograd on the whole logits."""

import math

import plain
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import calibrant
from calibrant.objective import Cispo, Custom, Gmpo, Gspo, Ppo, Sapo

ROLLOUTS, TOKENS, SIZE, VOCABULARY = 5, 9, 24, 2100
SHAPING = {"temperature": 0.7, "softcap": 4.0, "scale": 1.5}
#: Of the largest value. The logits and their gradient are rounded to the dtype.
WITHIN = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Case:
    def __init__(self, device="cpu", dtype=torch.float32, **shaping):
        generator = torch.Generator().manual_seed(0)

        def normal(*shape):
            return torch.randn(shape, generator=generator)

        self.mask = normal(ROLLOUTS, TOKENS) > -0.6
        self.mask[1] = False
        made = normal(ROLLOUTS, TOKENS, SIZE), normal(VOCABULARY, SIZE) / 4, normal(VOCABULARY)
        self.exact = [plain.leaf(each.to(dtype)) for each in made]
        made[0][~self.mask] = math.nan
        self.hidden, self.weight, self.bias = (
            each.to(device, dtype).requires_grad_() for each in made
        )
        self.z = plain.shaped(self.exact[0] @ self.exact[1].T + self.exact[2], **shaping)
        self.tokens = self.z.topk(3).indices[..., 2].masked_fill(~self.mask, -100)
        self.logprob, self.entropy = plain.stats(self.z, self.tokens.clamp(min=0))
        old, sampler, reference = self.logprob.detach() * (0.1 * normal(3, ROLLOUTS, TOKENS)).exp()
        self.columns = {
            "old_logprobs": old,
            "sampler_logprobs": sampler,
            "ref_policy_logprobs": reference,
            "advantages": torch.tensor([1, 2, 0, -1.5, 0.5]),
            "mask": self.mask,
        }
        self.device, self.shaping, self.upstream = device, shaping, normal(2, ROLLOUTS, TOKENS)

    def stats(self, **more):
        return calibrant.head_stats(
            self.hidden,
            self.weight,
            self.tokens.to(self.device),
            bias=self.bias,
            mask=self.mask.to(self.device),
            **self.shaping,
            **more,
        )

    def loss(self, how, **more):
        columns = {name: each.to(self.device) for name, each in self.columns.items()}
        return calibrant.head_loss(
            self.hidden,
            self.weight,
            self.tokens.to(self.device),
            how,
            bias=self.bias,
            **columns,
            **self.shaping,
            **more,
        )

    def wanted_loss(self, how):
        return plain.loss(how, self.logprob, entropy=self.entropy, **self.columns)

    def check(self, got, wanted, within=1e-5, factor=1.0):
        plain.assert_near(got, wanted, within)
        (factor * got).backward()
        (factor * wanted).backward()
        for ours, theirs in zip((self.hidden, self.weight, self.bias), self.exact, strict=True):
            if ours.requires_grad:
                plain.assert_near(ours.grad, theirs.grad, within)


def test_worked_head(device):
    for support, logprob, gradient in [
        (None, -2.360369, [-1.195522, -1.195522, -0.001097, 3.248003]),
        ([[0]], -1.757035, [-2.185658, 0, 0, 2.967644]),
    ]:
        hidden = torch.tensor([[1, 0, -1, 0.5]], device=device, requires_grad=True)
        weight = torch.eye(4, device=device)
        got = calibrant.head_stats(
            hidden,
            weight,
            [3],
            bias=weight[1],
            scale=2,
            softcap=3,
            temperature=0.5,
            support=support,
        )
        got.logprob.backward()
        assert [got.logprob.item(), *hidden.grad[0].tolist()] == pytest.approx(
            [logprob, *gradient], abs=3e-6
        )


@pytest.mark.parametrize("dtype", WITHIN)
@pytest.mark.parametrize(("shaping", "chunk_rows"), [({}, None), (SHAPING, 4)])
def test_statistics_and_their_gradients(device, dtype, shaping, chunk_rows):
    case = Case(device, dtype, **shaping)
    got = torch.stack(tuple(case.stats(chunk_rows=chunk_rows)))
    wanted = torch.stack([case.logprob, case.entropy]) * case.mask
    plain.assert_near(got, wanted, WITHIN[dtype])
    case.check(
        (got * case.upstream.abs().to(device)).sum(),
        (wanted * case.upstream.abs()).sum(),
        WITHIN[dtype],
    )


@pytest.mark.parametrize("chunk_rows", [None, 2, 11])
@pytest.mark.parametrize(
    "how",
    [
        Ppo(dual_clip=1.2),
        Cispo(entropy_bonus=0.1),
        Gspo(clip_low=0.3, clip_high=0.3, kl_weight=0.2),
        Gmpo(sampler_level="sequence"),
        Sapo(off_policy_limit=0.0, divisor=8),
        Custom(
            lambda now, old, gain: -gain * (now - old).tanh() - gain, scales_with_advantage=True
        ),
    ],
)
def test_a_loss_and_its_gradients_in_one_pass(device, how, chunk_rows):
    case = Case(device, **SHAPING)
    case.check(case.loss(how, chunk_rows=chunk_rows).loss, case.wanted_loss(how), factor=-2.5)


@pytest.mark.parametrize("chunk_rows", [None, 3])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_sixteen_bits_and_autocast(device, dtype, autocast, chunk_rows):
    case, how = Case(device, torch.float32 if autocast else dtype), Sapo()
    with torch.autocast(device, dtype, enabled=autocast):
        got = case.loss(how, chunk_rows=chunk_rows)
    case.check(got.loss, case.wanted_loss(how), WITHIN[dtype])


def test_float16_keeps_small_gradients_for_a_loss_scaler(device):
    case, how = Case(device, torch.float16), Sapo(divisor=1e7)
    case.check(case.loss(how).loss, case.wanted_loss(how), WITHIN[torch.float16], factor=2.0**22)


def test_a_tied_weight_gets_both_gradients():
    weight = torch.randn(50, 8, generator=torch.Generator().manual_seed(0)).requires_grad_()
    exact, tokens, gain = plain.leaf(weight), torch.arange(12).view(2, 6), torch.tensor([1.0, -2])
    calibrant.head_loss(
        weight[tokens + 1].tanh(), weight, tokens, Ppo(), advantages=gain
    ).loss.backward()
    logprob = plain.stats(exact[tokens + 1].tanh() @ exact.T, tokens)[0]
    plain.loss(Ppo(), logprob, advantages=gain, mask=tokens >= 0).backward()
    plain.assert_near(weight.grad, exact.grad, 1e-5)


def products(action):
    """In rows that have gone through one product of the head."""

    def in_place(_, left, right, **__):
        return 2 * math.prod(left) * right[1]

    with FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.addmm_: in_place}
    ) as counter:
        outcome = action()
    return outcome, counter.get_total_flops() / (2 * SIZE * VOCABULARY)


def test_a_figure_that_leaves_out_idle_rollouts_has_another_name():
    case, names = Case(), {"entropy", "kl", "clipped_tokens"}
    active = case.mask & (case.columns["advantages"] != 0)[:, None]
    part, whole = case.loss(Ppo()), case.loss(Ppo(), skip=False)
    assert names.isdisjoint(part.diagnostics)
    assert {part.counts[f"active_{name}"] for name in names} == {int(active.sum())}
    assert part.diagnostics["active_entropy"] == pytest.approx(case.entropy[active].mean().item())
    assert whole.diagnostics["entropy"] == pytest.approx(case.entropy[case.mask].mean().item())
    case.columns["advantages"][2] = 1
    assert case.loss(Ppo()).diagnostics["entropy"] == whole.diagnostics["entropy"]


def test_only_the_products_that_count_are_made():
    case, how = Case(), Sapo()
    live = int(case.mask[[0, 3, 4]].sum())
    got, rows = products(lambda: case.loss(how))
    assert rows == 3 * live
    assert got.diagnostics["skipped_tokens"] == pytest.approx(1 - live / int(case.mask.sum()))
    assert products(lambda: case.loss(how, skip=False))[1] == 2 * live + case.mask.sum()
    with torch.no_grad():
        assert products(lambda: case.loss(how))[1] == live
    case.weight.requires_grad = False
    got, rows = products(lambda: case.loss(how))
    assert rows == 2 * live
    case.check(got.loss, case.wanted_loss(how))


def test_with_no_advantage_the_gradients_are_zero(device):
    case = Case(device)
    case.columns["advantages"] = torch.zeros(ROLLOUTS)
    got = case.loss(Ppo())
    got.loss.backward()
    assert [each.abs().sum() for each in (got.loss, case.hidden.grad, case.weight.grad)] == [
        0,
        0,
        0,
    ]


@pytest.mark.parametrize("how", [Gspo(clip_low=0.3, clip_high=0.3), Sapo()])
def test_packed_rollouts_equal_padded_ones(device, how):
    case = Case(device)
    mask, columns = case.columns.pop("mask"), case.columns
    packed = {name: each[mask] if each.ndim == 2 else each for name, each in columns.items()}
    packed = {name: each.to(device) for name, each in packed.items()}
    got = calibrant.head_loss(
        case.hidden[mask.to(device)],
        case.weight,
        case.tokens[mask].to(device),
        how,
        bias=case.bias,
        offsets=[0, *mask.sum(1).cumsum(0).tolist()],
        chunk_rows=5,
        **packed,
    )
    columns["mask"] = mask
    case.check(got.loss, case.wanted_loss(how))


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("fused", [True, False])
def test_logprobs_over_the_samplers_support(device, listed, fused):
    case = Case(device, **SHAPING)
    best = case.z.detach().topk(7)
    threshold = best.values[..., 5:].mean(-1)
    case.tokens[0] = 11  # outside the support
    ids = torch.cat([best.indices[..., :6], best.indices[..., :1], -best.indices[..., :1] - 1], -1)
    given = {"support": ids.to(device)} if listed else {"support_threshold": threshold.to(device)}
    wanted = torch.stack(
        plain.stats(case.z, case.tokens.clamp(min=0), case.z >= threshold[..., None])
    )
    if fused:
        got = case.stats(chunk_rows=7, **given)
    else:
        logits = case.hidden.nan_to_num() @ case.weight.T + case.bias
        got = calibrant.token_stats(
            logits, case.tokens.to(device), mask=case.mask.to(device), **SHAPING, **given
        )
    plain.assert_near(torch.stack(tuple(got)), wanted * case.mask, 1e-5)
    case.check(
        (got.logprob + 2 * got.entropy).sum(), ((wanted[0] + 2 * wanted[1]) * case.mask).sum()
    )


def test_a_second_derivative_and_a_cross_entropy_are_refused():
    case = Case()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(case.loss(Ppo()).loss, case.hidden, create_graph=True)
    case.columns["old_logprobs"] *= -1
    with pytest.raises(ValueError, match=r"old_logprobs, rollout 0, token \d: is above 0"):
        case.loss(Ppo())


def test_a_fault_that_only_a_later_chunk_shows_names_its_rollout(device):
    case = Case(device)
    case.columns["advantages"] = torch.tensor([1.0, 1, 1, 1, 2])
    own = Custom(lambda now, _, gain: now / ((now == -1) | (gain == 1)))
    with pytest.raises(calibrant.DataError, match="function's loss, rollout 4, token") as caught:
        case.loss(own, chunk_rows=4)
    assert caught.value.row == 4


def with_value(tensor, place, value):
    changed = tensor.detach().clone()
    changed[place] = value
    return changed


HIDDEN, WEIGHT, IDS = torch.ones(2, 3, 4), torch.ones(5, 4), torch.zeros(2, 3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("words", "changed"),
    [
        (r"weight has shape \[4, 5\]", {"weight": WEIGHT.T}),
        (r"hidden has shape \[4\]", {"hidden": HIDDEN[0, 0]}),
        (r"bias has shape \[4\]", {"bias": WEIGHT[0]}),
        (r"tokens has shape \[2, 2\]", {"tokens": IDS[:, 1:]}),
        (r"mask has shape \[3\]", {"mask": IDS[0]}),
        ("hidden must be a tensor of float32", {"hidden": HIDDEN.double()}),
        ("tokens, rollout 1, token 2: is out of range", {"tokens": with_value(IDS, (1, 2), 5)}),
        ("tokens, rollout 0, token 1: is out of range", {"tokens": with_value(IDS, (0, 1), -100)}),
        (
            r"hidden @ weight.T, rollout 1, token 1.*NaN",
            {"hidden": with_value(HIDDEN, (1, 1, 0), math.nan)},
        ),
        ("support, rollout 1, token 0", {"support": with_value(IDS, (1, 0), 9)[..., None]}),
        ("temperature is 0", {"temperature": 0}),
        ("softcap is -1", {"softcap": -1}),
        ("chunk_rows is 0", {"chunk_rows": 0}),
        ("a shard", {"vocabulary": 10}),
    ],
)
def test_refusals_name_their_cause(device, words, changed):
    given = {"hidden": HIDDEN, "weight": WEIGHT, "tokens": IDS, "chunk_rows": 2} | changed
    given = {name: x.to(device) if torch.is_tensor(x) else x for name, x in given.items()}
    with pytest.raises((ValueError, TypeError), match=words):
        calibrant.head_stats(**given)
    with pytest.raises((ValueError, TypeError), match=words):
        calibrant.head_loss(objective=Ppo(), advantages=[0, 1], **given)
