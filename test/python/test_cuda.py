"""What only CUDA tensors can show: streams, devices, and PyTorch's memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from calibrant import advantage, deferred, release_scratch, token_stats

pytestmark = pytest.mark.cuda


def in_a_new_thread(action):
    """Such a thread has no back end yet, and so no scratch memory."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def shuffled_groups(rollouts):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randperm(rollouts, generator=generator) // 8 * 2**40 - 2**50
    return torch.rand(rollouts, generator=generator), ids


@pytest.mark.parametrize("width", [1, 127, 1024, 4099, 40_000])
def test_any_alignment_and_stride_gives_the_same_values(width):
    """The bits are promised only for one layout: nvcc fuses multiply-adds anew in each loop."""
    rewards, values = torch.randn(2, 5, width, device="cuda")
    mask = torch.rand(5, width, device="cuda") < 0.8

    def results(arrange):
        given = {"mask": arrange(mask), "gamma": 0.99, "lam": 0.9, "masked_is_padding": True}
        scanned = advantage.gae(arrange(rewards), arrange(values), **given)
        whitened = advantage.whiten(arrange(rewards), mask=given["mask"])
        return torch.stack([scanned.advantages, scanned.returns, whitened.advantages])

    wanted = results(lambda x: x)
    torch.testing.assert_close(wanted.cpu(), results(lambda x: x.cpu()))
    for arrange in (lambda x: x.T.contiguous().T, lambda x: torch.cat([x[:, :1], x], 1)[:, 1:]):
        got = results(arrange)
        torch.testing.assert_close(got, wanted)
        assert torch.equal(results(arrange), got)


def test_a_million_shuffled_ids_give_the_cpus_groups():
    rewards, ids = shuffled_groups(1_000_003)
    got = advantage.rloo(rewards.cuda(), ids.cuda()).advantages
    torch.testing.assert_close(got.cpu(), advantage.rloo(rewards, ids).advantages)


@pytest.mark.card
def test_a_call_follows_the_work_of_a_side_stream():
    logits = torch.zeros(1, 4, device="cuda", requires_grad=True)
    rewards, tokens = torch.zeros(2, device="cuda"), torch.tensor([2], device="cuda")
    ones = torch.ones(1, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # The first turn allocates and loads kernels, which may wait for the whole device.
        for reward in (1, 3):
            torch.cuda._sleep(200_000_000)
            rewards[:1].copy_(ones * reward)
            centred = advantage.dr_grpo(rewards, 2).advantages
            logprob = token_stats(logits, tokens).logprob
            torch.cuda._sleep(200_000_000)
            (gradient,) = torch.autograd.grad(logprob, logits, ones * reward)
        assert centred.tolist() == [1.5, -1.5]
        assert gradient.tolist() == [[-0.75, -0.75, 2.25, -0.75]]


@pytest.mark.card
def test_deferred_calls_return_while_the_stream_is_busy():
    logits = torch.zeros(2, 4, device="cuda", requires_grad=True)
    rewards, tokens = torch.tensor([1.0, 0.0], device="cuda"), torch.tensor([2, 1], device="cuda")
    mask = torch.ones_like(tokens)
    for warm in (False, True):
        with deferred():
            torch.cuda._sleep(2_000_000_000)
            centred = advantage.dr_grpo(rewards, 2).advantages
            logprob = token_stats(logits, tokens, mask=mask).logprob
            (gradient,) = torch.autograd.grad(logprob, logits, centred)
            assert not warm or not torch.cuda.current_stream().query()
    assert gradient[0].tolist() == [-0.125, -0.125, 0.375, -0.125]


@pytest.mark.card
def test_a_graph_of_deferred_calls_is_checked_after_each_replay():
    rewards, graph = torch.tensor([1.0, 0.0], device="cuda"), torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        advantage.dr_grpo(rewards, 2)
    with deferred() as check:
        with torch.cuda.graph(graph, stream=stream):
            centred = advantage.dr_grpo(rewards, 2).advantages
        graph.replay()
    rewards[0] = 3
    graph.replay()
    check()
    assert centred.tolist() == [1.5, -1.5]
    rewards[1] = torch.inf
    graph.replay()
    with pytest.raises(ValueError, match="rollout 1"):
        check()


@pytest.mark.card
def test_it_compiles_beside_cuda_graphs(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    tokens = torch.arange(8, device="cuda")

    def entropy(logits):
        return token_stats(logits * 2, tokens).entropy + 1

    compiled = torch.compile(entropy, fullgraph=True, mode="reduce-overhead")
    for logits in torch.randn(4, 8, 1000, device="cuda"):
        assert torch.equal(compiled(logits), entropy(logits))


@pytest.mark.card
def test_it_works_when_pytorch_has_cached_the_whole_card():
    rewards, ids = shuffled_groups(4_000_000)
    wanted = advantage.rloo(rewards, ids).advantages
    rewards, ids = rewards.cuda(), ids.cuda()
    torch.cuda.empty_cache()
    spare = 64 << 20  # less than the group table alone
    torch.empty(torch.cuda.mem_get_info()[0] - spare, dtype=torch.uint8, device="cuda")
    try:
        assert torch.cuda.mem_get_info()[0] <= spare
        got = in_a_new_thread(lambda: advantage.rloo(rewards, ids).advantages.cpu())
    finally:
        torch.cuda.empty_cache()
    torch.testing.assert_close(got, wanted)


@pytest.mark.card
def test_a_lack_of_memory_is_pytorchs_error_and_passes():
    rewards = torch.ones(1, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        token_stats(rewards.expand(2**12, 2**40), [0] * 2**12)
    assert token_stats(rewards[None], [0]).logprob.tolist() == [0]


@pytest.mark.card
def test_the_memory_of_ended_threads_goes_back():
    rewards, ids = (x.cuda() for x in shuffled_groups(100_000))
    before = torch.cuda.memory_allocated()
    held = []
    for _ in range(12):
        in_a_new_thread(lambda: advantage.rloo(rewards, ids).diagnostics)
        held.append(torch.cuda.memory_allocated() - before)
    in_use = 100_000 * 25  # a group table
    assert held[-1] - held[1] < 10 * in_use


@pytest.mark.card
def test_released_scratch_goes_back_at_once():
    rewards, ids = (x.cuda() for x in shuffled_groups(100_000))
    release_scratch()
    before = torch.cuda.memory_allocated()
    advantage.rloo(rewards, ids)
    assert torch.cuda.memory_allocated() > before
    release_scratch()
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.card
def test_the_callers_device_stays_current():
    rewards = torch.tensor([1, 0, 0, torch.inf], device="cuda:1")
    with torch.cuda.device(0):
        assert advantage.dr_grpo(rewards[:2], 2).advantages.tolist() == [0.5, -0.5]
        with pytest.raises(ValueError, match="rollout 3"):
            advantage.dr_grpo(rewards, 2)
        assert torch.cuda.current_device() == 0
