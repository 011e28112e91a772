"""Times the Python package beside verl, TRL and torch.compile, on two threads.

usage: peers.py [logits] [estimators] [compiled] [heads] [divergences] [float32] [bfloat16]
"""

import ctypes
import functools
import re
import sys
import time
import timeit
import warnings
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path

import formulas
import heads
import numpy as np
import torch

import calibrant
from calibrant import advantage

Job = Callable[[], object]
ROWS, TOKENS, HIDDEN_SIZE, VOCABULARY = 8192, 4096, 896, heads.VOCABULARY


def resident_kib(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) if found else 0


def measured(job: Job) -> tuple[float, float]:
    """Seconds, and the MiB that the process grows by, by Linux's high-water mark."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_kib("VmRSS")
    return seconds(job), (resident_kib("VmHWM") - before) / 1024


def show(title: str, name: str, taken: float, ratio: float, peak: float) -> None:
    print(f"| {title} | {name} | {1e3 * taken:.0f} | {ratio:.2f} | {peak:.0f} |", flush=True)


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def compare(title: str, jobs: dict[str, Job]) -> None:
    wanted = jobs["calibrant"]()
    for job in jobs.values():
        # Loose, because some of the peers work in bfloat16.
        torch.testing.assert_close(job(), wanted, atol=0.15, rtol=0.02, check_dtype=False)
    turns = [{name: seconds(job) for name, job in jobs.items()} for _ in range(4)]
    best = {name: min(turn[name] for turn in turns) for name in jobs}
    for name, job in jobs.items():
        shown = title if name == "calibrant" else ""
        show(shown, name, best[name], best[name] / best["calibrant"], measured(job)[1])


def in_pytorch(logits: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    every = logits.float().log_softmax(-1)
    return every.gather(1, tokens[:, None])[:, 0], -(every.exp() * every).sum(-1)


def measure_logits(dtype: torch.dtype) -> None:
    verl, trl = import_module("verl.utils.torch_functional"), import_module("trl.trainer.utils")
    logits, tokens = torch.randn(1024, VOCABULARY).to(dtype), torch.randint(VOCABULARY, (1024,))
    compiled = torch.compile(in_pytorch, dynamic=False)
    jobs: dict[str, Job] = {
        "calibrant": lambda: tuple(calibrant.token_stats(logits, tokens)),
        "torch.compile": lambda: compiled(logits, tokens),
        "TRL": lambda: trl.selective_log_softmax_and_entropy(logits, tokens),
        "verl": lambda: (
            verl.logprobs_from_logits_v2(logits, tokens),
            verl.entropy_from_logits(logits),
        ),
        "verl, in chunks": lambda: (
            verl.logprobs_from_logits_v2(logits, tokens),
            verl.entropy_from_logits_with_chunking(logits, 8),
        ),
    }
    compare(f"Token statistics, 1024 x {VOCABULARY} {str(dtype)[6:]}", jobs)


def measure_estimators() -> None:
    verl = import_module("verl.trainer.ppo.core_algos")
    rewards, values = torch.randn(2, ROWS, TOKENS)
    mask = torch.ones(ROWS, TOKENS, dtype=torch.long)
    ids = np.array([f"prompt-{row // 8}" for row in range(ROWS)], object)

    def grpo() -> object:
        return advantage.broadcast(advantage.grpo(rewards.sum(-1), ids).advantages, mask).advantages

    def gae() -> object:
        flags = mask.bool()
        result = advantage.gae(rewards, values, mask=flags, gamma=0.99, lam=0.95)
        return advantage.whiten(result.advantages, flags).advantages, result.returns

    jobs: dict[str, Job] = {
        "calibrant": grpo,
        "verl": lambda: verl.compute_grpo_outcome_advantage(rewards, mask, ids)[0],
        "verl, vectorised": lambda: verl.compute_grpo_vectorized_outcome_advantage(
            rewards, mask, ids
        )[0],
    }
    compare(f"GRPO onto tokens, {ROWS} x {TOKENS}", jobs)
    jobs = {
        "calibrant": gae,
        "verl": lambda: verl.compute_gae_advantage_return(rewards, values, mask, 0.99, 0.95),
    }
    compare(f"Whitened GAE, {ROWS} x {TOKENS}", jobs)
    few, pairs = np.arange(8.0), np.arange(8) // 4
    taken = min(timeit.repeat(lambda: advantage.grpo(few, pairs), number=2000, repeat=7)) / 2000
    print(f"| GRPO on 8 NumPy rewards | calibrant | {1e3 * taken:.3f} | | |")


def best_seconds(jobs: Mapping[str, Job], calls: int) -> list[float]:
    """Of one call of each job, by the best of seven turns."""
    turns = [[timeit.timeit(job, number=calls) for job in jobs.values()] for _ in range(7)]
    return [min(each) / calls for each in zip(*turns, strict=True)]


def measure_compiled() -> None:
    print("\n| Job | Rollouts x tokens | Calibrant, ms | torch.compile, ms | Ratio |")
    print("|---|---|--:|--:|--:|")
    for rows, tokens, calls in ((ROWS, TOKENS, 1), (64, 1024, 100)):
        torch.compiler.reset()
        batch = formulas.Batch(rows, tokens)
        for name, pair in formulas.pairs(batch).items():
            jobs = pair.jobs()
            formulas.check_agreement(name, *(job() for job in jobs.values()))
            ours, theirs = best_seconds(jobs, calls)
            times = f"{1e3 * ours:.3f} | {1e3 * theirs:.3f} | {ours / theirs:.2f}"
            print(f"| {name} | {rows} x {tokens} | {times} |", flush=True)
    for title, jobs in formulas.other_yardsticks(ROWS, TOKENS).items():
        ours, theirs = best_seconds(jobs, 1)
        print(f"| {title} | | {1e3 * ours:.3f} | {1e3 * theirs:.3f} | {ours / theirs:.2f} |")


def against_products(
    title: str, jobs: dict[str, heads.HeadJob], unchecked: tuple[str, ...] = ()
) -> float:
    """The first job is the yardstick, whose time this returns, and the second is Calibrant's."""
    bare, ours, *others = jobs
    wanted = jobs[ours]()
    for name in others:
        if name not in unchecked:
            heads.check_agreement(name, jobs[name](), wanted)
    gradients = sum(each.nbytes for each in wanted) / 2**20
    del wanted
    turns = [{name: measured(job) for name, job in jobs.items()} for _ in range(3)]
    best = {name: min(turn[name] for turn in turns) for name in jobs}
    for name, (taken, peak) in best.items():
        show(title if name == bare else "", name, taken, taken / best[bare][0], peak - gradients)
    return best[bare][0]


def measure_head(dtype: torch.dtype) -> None:
    head, idle = heads.Head(1024, HIDDEN_SIZE, dtype), "head_loss, half with advantage 0"
    jobs: dict[str, heads.HeadJob] = {
        "bare products": head.bare_products,
        "head_loss": head.fused,
        idle: functools.partial(head.fused, half_idle=True),
        "head_stats": head.with_logprobs(heads.by_head_stats),
        "torch.compile": head.with_logprobs(torch.compile(heads.by_pytorch, dynamic=False)),
        "TRL": head.with_logprobs(heads.by_trl),
        "verl": head.with_logprobs(heads.by_verl),
    }
    title = f"PPO, 1024 x {HIDDEN_SIZE} x {VOCABULARY} {str(dtype)[6:]}"
    bare = against_products(title, jobs, (idle,))
    head = heads.Head(10_240, HIDDEN_SIZE, dtype)
    taken, peak = measured(head.fused)
    gradients = (head.hidden.nbytes + head.weight.nbytes) / 2**20
    show("", "head_loss, ten times the tokens, once", taken, taken / (10 * bare), peak - gradients)


def measure_divergence(dtype: torch.dtype) -> None:
    jobs = heads.divergence_jobs(heads.Head(1024, HIDDEN_SIZE, dtype))
    against_products(f"JSD, 1024 x {HIDDEN_SIZE} x {VOCABULARY} {str(dtype)[6:]}", jobs)


def main() -> None:
    by_dtype = {"logits": measure_logits, "heads": measure_head, "divergences": measure_divergence}
    precisions = ["float32", "bfloat16"]
    dtypes = [
        getattr(torch, each)
        for each in precisions
        if each in sys.argv or not {*precisions} & {*sys.argv}
    ]
    others = {"estimators": measure_estimators, "compiled": measure_compiled}
    sections = [each for each in sys.argv[1:] if each not in precisions] or [*by_dtype, *others]
    if set(sections) - {*by_dtype, *others}:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    flags = Path("/proc/cpuinfo").read_text().split()
    native = "with" if {"avx512_bf16", "amx_bf16", "bf16"} & set(flags) else "without"
    print(f"PyTorch {torch.__version__}, 2 threads, a processor {native} bfloat16 products\n")
    print("| Job | Code | ms | Ratio | Peak MiB |\n|---|---|--:|--:|--:|")
    for section in sections:
        if section in others:
            others[section]()
            continue
        for dtype in dtypes:
            by_dtype[section](dtype)


if __name__ == "__main__":
    main()
