"""How often calls wait for a GPU, and that the tensors which pose as its can tell."""

import pytest
import torch
from test_head import Case

import calibrant
from calibrant import advantage, deferred, objective
from calibrant._head.passes import Plan


def waits_of(gpu, action):
    gpu.work.append("the model, which is still running")
    gpu.waits.clear()
    action()
    return len(gpu.waits)


def test_posing_tensors_fail_and_wait_as_real_ones_would(posing_gpu):
    ones, host = torch.ones(2, device="cuda"), torch.ones(2)
    for fault in (
        lambda: ones + host,
        lambda: host[ones.long()],
        lambda: torch.cat([ones[:1] * 2, host]),
        lambda: ones.numpy(),
        lambda: advantage.grpo(ones, torch.zeros(2, dtype=torch.int64)),
    ):
        with pytest.raises((RuntimeError, TypeError, ValueError), match=r"device|cuda"):
            fault()
    for waiting in (
        float,
        torch.Tensor.cpu,
        torch.Tensor.tolist,
        torch.nonzero,
        lambda x: x[x > 0],
    ):
        assert waits_of(posing_gpu, lambda: [waiting(ones[:1] * k) for k in range(3)]) == 3  # noqa: B023
    assert waits_of(posing_gpu, lambda: (ones * host[0]).sum().exp()) == 0
    assert torch.empty(1, dtype=torch.int64, device="cuda").item() != 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("how", "skip"), [(objective.Ppo(), False), (objective.Gmpo(), True)])
def test_a_heads_loss_waits_once_whatever_its_chunks(posing_gpu, dtype, how, skip):
    case = Case("cuda", dtype)
    tokens, columns = case.tokens.cuda(), {name: x.cuda() for name, x in case.columns.items()}
    columns["mask"] = columns["mask"].long()  # whose values are checked too

    def step(rows):
        given = case.hidden, case.weight, tokens, how
        calibrant.head_loss(*given, **columns, skip=skip, chunk_rows=rows).loss.backward()

    for rows in (None, 5):
        with deferred():
            assert waits_of(posing_gpu, lambda: step(rows)) == 1  # noqa: B023
        # Outside a block, any call also waits for its own check.
        assert waits_of(posing_gpu, lambda: step(rows)) == 2  # noqa: B023
    assert (torch.ops.aten.mm.dtype in posing_gpu.work) == (dtype != torch.float32)


def test_the_other_heads_and_the_losses_in_a_deferred_block(posing_gpu):
    case = Case("cuda")
    head, tokens, mask = (case.hidden, case.weight), case.tokens.cuda(), case.mask.cuda()
    flat = torch.full((6,), -1.0, device="cuda", requires_grad=True)
    packed = {"offsets": torch.tensor([0, 2, 6], device="cuda"), "advantages": flat[:2].detach()}
    same = {"mask": mask, "chunk_rows": 5}
    with deferred():
        stats = []
        for wanted, action in [
            (1, lambda: stats.extend(calibrant.head_stats(*head, tokens, **same))),
            (1, lambda: stats[0].sum().backward()),
            (
                1,
                lambda: calibrant.head_divergence(
                    *head, *head, kind="jsd", token_weights=0.5, **same
                ).backward(),
            ),
            (0, lambda: objective.Gspo()(flat, **packed).loss.backward()),
            # It checks the calls so far, and finds the unmasked tokens.
            (2, lambda: objective.Custom(lambda now, *_: now)(flat, **packed).loss.backward()),
        ]:
            assert waits_of(posing_gpu, action) == wanted


def test_a_chunk_runs_the_objective_only_on_its_own_rollouts(posing_gpu):
    case = Case("cuda")
    case.loss(objective.Ppo(), chunk_rows=4)
    rollouts = [
        each[1][0][0] for each in posing_gpu.work if isinstance(each, tuple) and each[0] == "ppo"
    ]
    touched = case.mask[[0, 3, 4]].sum(1).tolist()
    assert rollouts[0] == rollouts[-1] == 5
    assert len(rollouts[1:-1]) == -(-sum(touched) // 4)
    assert sum(rollouts[1:-1]) < 5 + len(rollouts[1:-1])


def test_one_chunk_is_taken_where_it_holds_no_more(posing_gpu):
    def chunk(rows, dtype=torch.bfloat16):
        weight = torch.zeros((), dtype=dtype, device="cuda").expand(151_936, 4096)
        tensors = {"hidden": weight[:1], "weight": weight.requires_grad_()}
        settings = {"vocabulary": 0, "first_token": 0}
        return Plan.of("token_stats", tensors, settings, rows, None).chunk_rows

    # Two chunks of 4,096 rows and a float32 sum hold as much as 8,192 rows and a 16-bit gradient.
    assert [chunk(8192), chunk(8194), chunk(8192, torch.float16)] == [8192, 4212, 4212]
    with torch.no_grad():
        assert chunk(8192) == 4212
