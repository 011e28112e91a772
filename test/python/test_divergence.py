"""Divergences from logits, from two heads and from a top k, and calibrated distillation."""

import math

import numpy as np
import plain
import pytest
import torch

import calibrant
from calibrant import TopK, calibrate, recipes, reward

KINDS = [{"kind": "forward_kl"}, {"kind": "reverse_kl"}, {"kind": "jsd", "beta": 0.25}]
STUDENT, TEACHER = torch.tensor([[1, 0, -1, 0.5]]), torch.tensor([[0.0, 2, 1, -1]])
BEST_TWO = TopK([[1, 2]], TEACHER.double().log_softmax(-1)[:, 1:3].tolist())


@pytest.mark.parametrize(
    ("teacher", "how", "wanted"),
    [
        (TEACHER, KINDS[0], [0.932740, 0.386847, -0.469543, -0.172735, 0.255431]),
        (TEACHER, KINDS[1], [1.121810, 0.271034, -0.423407, -0.155763, 0.308135]),
        (TEACHER, KINDS[2], [0.170030, 0.060646, -0.074850, -0.027536, 0.041739]),
        (TEACHER, {"kind": "jsd", "beta": 0}, [0.932740, 0.386847, -0.469543, -0.172735, 0.255431]),
        (BEST_TWO, KINDS[0], [0.929599, 0.399792, -0.469543, -0.172735, 0.242486]),
        (BEST_TWO, KINDS[1], [1.100523, 0.357349, -0.419695, -0.154397, 0.216743]),
        (BEST_TWO, KINDS[2], [0.169282, 0.063725, -0.074844, -0.027533, 0.038651]),
    ],
)
def test_worked_divergences(device, teacher, how, wanted):
    on_host = calibrant.divergence(
        STUDENT.numpy(), teacher if teacher is BEST_TWO else teacher.numpy(), **how
    )
    logits = STUDENT.clone().to(device).requires_grad_()
    got = calibrant.divergence(
        logits, teacher if teacher is BEST_TWO else teacher.to(device), **how
    )
    got.backward()
    assert [got.item(), *logits.grad[0].tolist()] == pytest.approx(wanted, abs=2e-6)
    assert on_host == pytest.approx(wanted[:1], abs=2e-6)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-7)])
def test_long_rows_of_logits(device, how, listed, dtype, within):
    logits, other = (3 * normal(0, 2, 3, 70_001)).to(dtype)
    exact, q = plain.leaf(logits), plain.shaped(other.double(), 2.0).softmax(-1)
    p = plain.shaped(exact, 2.0, 9.0, 0.8).softmax(-1)
    teacher = other.to(device)
    if listed:
        best = q.topk(20)
        teacher = TopK(best.indices.to(device), best.values.log().to(device))
        p, q = plain.buckets(p, best.indices), plain.buckets(q, best.indices)
    logits, upstream = logits.to(device).requires_grad_(), torch.tensor([1, -2, 0.5])
    got = calibrant.divergence(logits, teacher, temperature=2.0, softcap=9.0, scale=0.8, **how)
    wanted = plain.divergence(p, q, **how)
    got.backward(upstream.to(device))
    wanted.backward(upstream)
    plain.assert_near(got, wanted, 2e-5)
    plain.assert_near(logits.grad, exact.grad, within)


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 1e-5), (torch.float16, 4e-3)])
@pytest.mark.parametrize("summed", [False, True])
def test_heads_of_unlike_sizes(device, how, listed, dtype, within, summed):
    mask, weights = normal(0, 3, 5) > -0.5, normal(6, 3, 5).relu() * 4.0 ** torch.arange(3)[:, None]
    student = [
        each.to(dtype) for each in (normal(1, 3, 5, 16), normal(2, 700, 16) / 3, normal(3, 700))
    ]
    teacher = [each.to(dtype) for each in (normal(4, 3, 5, 40), normal(5, 700, 40) / 4)]
    exact = [plain.leaf(each) for each in student]
    p = plain.shaped(exact[0] @ exact[1].T + exact[2], scale=0.5).softmax(-1)
    q = plain.shaped(teacher[0].double() @ teacher[1].double().T, softcap=5.0).softmax(-1)
    student[0][~mask] = teacher[0][~mask] = math.nan
    student = [each.to(device).requires_grad_() for each in student]
    teacher, settings = [each.to(device) for each in teacher], {"teacher_softcap": 5.0}
    if listed:
        best = q.topk(6)
        teacher, settings = [TopK(best.indices.to(device), best.values.log().to(device))], {}
        p, q = plain.buckets(p, best.indices), plain.buckets(q, best.indices)
    got = calibrant.head_divergence(
        *student[:2],
        *teacher,
        bias=student[2],
        scale=0.5,
        mask=mask.to(device),
        token_weights=weights.where(mask, math.nan).to(device) if summed else None,
        chunk_rows=4,
        **how,
        **settings,
    )
    wanted = plain.divergence(p, q, **how) * mask
    (got if summed else (got * weights.to(device)).sum()).backward()
    (wanted * weights).sum().backward()
    plain.assert_near(got, (wanted * weights).sum() if summed else wanted, within)
    for ours, theirs in zip(student, exact, strict=True):
        plain.assert_near(ours.grad, theirs.grad, within)


def test_a_worked_divergence_from_a_padded_teacher():
    got = calibrant.divergence([[1, 0, -1]], [[0, 2, 1, -30, -30]], kind="forward_kl")
    assert got == pytest.approx([0.7299], abs=1e-4)


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize("widths", [(64, 72), (72, 64)])
@pytest.mark.parametrize("from_hidden", [False, True])
def test_padded_widths_and_a_temperature_for_each_rollout(device, how, widths, from_hidden):
    student, teacher = (normal(seed, 2, 3, width) for seed, width in enumerate(widths))
    student[..., 64:] = teacher[..., 64:] = -40
    exact, temperature = plain.leaf(student), torch.tensor([0.5, 2])
    p, q = (
        (each[..., :64] / temperature[:, None, None]).softmax(-1)
        for each in (exact, teacher.double())
    )
    student, teacher = student.to(device).requires_grad_(), teacher.to(device)
    settings = how | {"temperature": temperature.to(device)}
    if from_hidden:
        own, other = (torch.eye(width, device=device) for width in widths)
        got = calibrant.head_divergence(student, own, teacher, other, chunk_rows=4, **settings)
    else:
        got = calibrant.divergence(student, teacher, **settings)
    wanted = plain.divergence(p, q, **how)
    got.sum().backward()
    wanted.sum().backward()
    plain.assert_near(got, wanted, 1e-5)
    plain.assert_near(student.grad, exact.grad, 1e-5)


@pytest.mark.parametrize("how", KINDS)
def test_a_teacher_like_the_student_teaches_nothing(how):
    logits = (5 * normal(0, 4, 3000)).requires_grad_()
    got = calibrant.divergence(logits, logits.detach() + 3, **how)
    got.sum().backward()
    assert 0 <= got.min() <= got.max() < 1e-6
    assert logits.grad.abs().max() < 1e-6


def test_float16_holds_the_gradient_of_a_huge_reverse_kl(device):
    made = torch.ones(1, 1), torch.tensor([[0], [0.25], [0.5], [0.75]])
    ours, exact = (
        [each.to(device).half().requires_grad_() for each in made],
        [plain.leaf(each) for each in made],
    )
    calibrant.head_divergence(
        *ours, TopK([[0, 1]], [[-0.1, -8999.0]]), kind="reverse_kl"
    ).backward()
    p = plain.buckets((exact[0] @ exact[1].T).softmax(-1), torch.tensor([[0, 1]]))
    (p * (p.log() - torch.tensor([-0.1, -8999, math.log(-math.expm1(-0.1))]))).sum().backward()
    for got, wanted in zip(ours, exact, strict=True):
        plain.assert_near(got.grad, wanted.grad, 4e-3)


def test_tokens_that_one_side_rules_out():
    both, one = np.zeros((1, 2), "float32"), np.array([[0, -np.inf]], "float32")
    assert calibrant.divergence(both, one, kind="forward_kl") == pytest.approx([math.log(2)])
    assert calibrant.divergence(one, both, kind="jsd") == pytest.approx([0.75 * math.log(4 / 3)])
    with pytest.raises(ValueError, match="is infinite"):
        calibrant.divergence(both, one, kind="reverse_kl")


@pytest.mark.parametrize(
    ("words", "teacher", "settings"),
    [
        ("kind is 'kl'", TEACHER, {"kind": "kl"}),
        ("beta is 2", TEACHER, {"kind": "jsd", "beta": 2}),
        (r"teacher_logits has shape \[2, 4\]", TEACHER.repeat(2, 1), {}),
        ("^logits, row 0.*need one vocabulary", TEACHER[:, 1:], {}),
        ("teacher_logits, row 0.*need one vocabulary", TEACHER.repeat(1, 2), {}),
        ("teacher_logits, row 0.*NaN", TEACHER * math.nan, {}),
        ("teacher_tokens, row 0", TopK([[1, 4]], [[-1, -2]]), {}),
        ("teacher_tokens, row 0", TopK([[1, 1]], [[-1, -2]]), {}),
        ("teacher_logprobs, row 0", TopK([[1, 2]], [[-0.1, -0.1]]), {}),
        ("takes no temperature", BEST_TWO, {"teacher_temperature": 2}),
        ("takes no temperature", BEST_TWO, {"teacher_temperature": [2]}),
    ],
)
def test_refusals_name_their_cause(words, teacher, settings):
    with pytest.raises((ValueError, TypeError), match=words):
        calibrant.divergence(STUDENT, teacher, **{"kind": "forward_kl"} | settings)


@pytest.mark.parametrize(
    ("words", "weights"),
    [(r"token_weights has shape \[1\]", [1]), ("token_weights, row 1: is not", [1, math.nan])],
)
def test_bad_token_weights_are_refused(device, words, weights):
    head = torch.ones(2, 3, device=device), torch.ones(4, 3, device=device)
    with pytest.raises(ValueError, match=words):
        calibrant.head_divergence(*head, *head, kind="jsd", token_weights=weights)


def taught():
    """The teacher ranks the first group as the verifier does, and the second the other way."""
    return {
        "reward": torch.tensor([1.0, 0, 1, 0]),
        "groups": 2,
        "logprobs": torch.full((4, 3), -2.0),
        "teacher_logprobs": torch.tensor(
            [[-1, -1, math.nan], [-3, -3, -3], [-3, -3, -3], [-1, -1, -1]]
        ),
        "teacher_entropy": torch.tensor([[0.5, 1, 1], [0, 2, 1], [1, 1, 1], [1, 1, 1]]),
        "teacher_pass_rate": torch.tensor([0.5, 0.5, 1, 1]),
        "mask": torch.tensor([[1, 1, 1], [1, 1, 0], [1, 1, 1], [1, 1, 1]]),
    }


def test_calibrated_distillation_weighs_each_token_by_its_trust():
    trust = (
        0.5
        * (-taught()["teacher_entropy"]).exp()
        * torch.tensor([[1, 1, 0], [1, 1, 0], [0] * 3, [0] * 3])
    )
    values = normal(0, 4, 3).abs().requires_grad_()
    got = recipes.calibrated_distillation(values, **taught())
    got.loss.backward()
    plain.assert_near(got.loss, (trust * values).double().sum() / 11, 1e-6)
    plain.assert_near(values.grad, trust.double() / 11, 1e-6)
    with pytest.raises(ValueError, match="divergence, rollout 0, token 0: is NaN"):
        recipes.calibrated_distillation(values * math.nan, **taught())


def test_trust_is_what_the_product_scales_a_signal_by():
    product = calibrate.ReliabilityProduct(
        calibrate.Confidence(), calibrate.Expertise(), calibrate.Discrimination()
    )
    scaled, trust = (
        calibrant.pipeline(reward.TeacherLogprob(), stage)(**taught()).token_rewards
        for stage in (product, product.trust())
    )
    torch.testing.assert_close(trust * (taught()["teacher_logprobs"] + 2), scaled, equal_nan=True)
