"""Times the Python package beside verl, TRL and torch.compile, on two threads."""

import ctypes
import re
import time
import timeit
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

import calibrant
from calibrant import advantage

Job = Callable[[], object]
ROWS, TOKENS, VOCABULARY = 8192, 4096, 151_936


def resident_kib(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) if found else 0


def peak_mib(job: Job) -> float:
    """How far the process grows during the job, by Linux's high-water mark."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_kib("VmRSS")
    job()
    return (resident_kib("VmHWM") - before) / 1024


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
        taken = f"{1e3 * best[name]:.0f} | {best[name] / best['calibrant']:.1f}"
        print(f"| {shown} | {name} | {taken} | {peak_mib(job):.0f} |", flush=True)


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


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    print(f"PyTorch {torch.__version__}, 2 threads, the best of 4 turns\n")
    print("| Job | Code | ms | Ratio | Peak MiB |\n|---|---|--:|--:|--:|")
    measure_logits(torch.float32)
    measure_logits(torch.bfloat16)
    measure_estimators()
    rewards, ids = np.arange(8.0), np.arange(8) // 4
    taken = min(timeit.repeat(lambda: advantage.grpo(rewards, ids), number=2000, repeat=7)) / 2000
    print(f"\nGRPO on 8 NumPy rewards takes {1e6 * taken:.0f} microseconds a call.")


if __name__ == "__main__":
    main()
