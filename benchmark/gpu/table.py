"""Times the CUDA back end beside a copy, the bare products and its rivals: table.py GPU_JOBS.so

Calibrant's package and benchmark/python must be on the Python path. All of Calibrant's rows come
first, since a rival that faults spoils the process. A rival that fails, or is not installed, gets a
row that says so. For TRL and Liger, an unpacked wheel is enough, though TRL needs transformers.

Peak memory is what PyTorch has lent, and so leaves out the scratch memory of the C++ jobs.
"""

import ctypes
import importlib
import statistics
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest.mock import Mock

import heads
import torch

import calibrant

VOCABULARY = heads.VOCABULARY
Job = Callable[[], object]
#: From logits and tokens to log-probs and entropies.
Statistics = Callable[[torch.Tensor, torch.Tensor], Any]


class Library:
    def __init__(self, path: str) -> None:
        self.jobs = ctypes.CDLL(path)
        self.jobs.state_bytes.restype = ctypes.c_int64

    def bind(self, name: str, *arguments: int | torch.Tensor) -> Job:
        """Runs the job once, and returns a function that runs it again."""

        def run() -> None:
            words = [x if isinstance(x, int) else x.data_ptr() for x in arguments]
            self.jobs[name](*map(ctypes.c_int64, words))

        run()
        self.jobs.check_last()
        return run


def milliseconds(job: Job, calls: int = 10) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    job()
    start.record()
    for _ in range(calls):
        job()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def peak_mib(job: Job) -> float:
    """Beyond what is held before the call, so with its results but not its inputs."""
    calibrant.release_scratch()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    job()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def print_row(title: str, code: str, *figures: str) -> None:
    print(f"| {title:52} | {code:18} | {' | '.join(f'{x:>9}' for x in figures)} |", flush=True)


def compare(title: str, jobs: dict[str, Job], calls: int = 10) -> None:
    """The first job is the yardstick, with which the others take turns."""
    turns = [[milliseconds(job, calls) for job in jobs.values()] for _ in range(7)]
    times = [statistics.median(own) for own in zip(*turns, strict=True)]
    for (name, job), taken in zip(jobs.items(), times, strict=True):
        ratio, share = f"{taken / times[0]:.2f}", f"{times[0] / taken:.0%}"
        print_row(title, name, f"{taken:.3f}", ratio, share, f"{peak_mib(job):.0f}")
        title = ""


def beside_a_copy(title: str, moved_bytes: int, jobs: dict[str, Job]) -> None:
    """The copy reads and writes `moved_bytes` in all."""
    source = torch.randint(256, (moved_bytes // 2,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    compare(title, {f"copy of {moved_bytes / 1e6:.1f} MB": lambda: target.copy_(source), **jobs})


def in_pytorch(logits: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    logprobs = logits.float().log_softmax(-1)
    return logprobs.gather(1, tokens[:, None])[:, 0], -(logprobs.exp() * logprobs).sum(-1)


def by_trl(logits: torch.Tensor, tokens: torch.Tensor) -> Any:
    return importlib.import_module("trl.kernels").selective_log_softmax_and_entropy(logits, tokens)


class Logits:
    def __init__(self, rows: int) -> None:
        with torch.device("cuda"):
            self.logits = torch.randn(rows, VOCABULARY, dtype=torch.bfloat16).mul_(4)
            self.tokens, self.ones = torch.randint(VOCABULARY, (rows,)), torch.ones(rows)

    def compare(self, name: str, forward: Job, backward: Job) -> None:
        title = f"Token statistics, {len(self.logits)} x {VOCABULARY} bfloat16"
        beside_a_copy(title, self.logits.nbytes, {name: forward})
        beside_a_copy("Their backward pass", 2 * self.logits.nbytes, {name: backward})

    def measure_library(self, library: Library) -> None:
        logits, tokens, ones = self.logits, self.tokens, self.ones
        logprobs, entropy, gradient = map(torch.empty_like, (ones, ones, logits))
        states = ones.new_empty(len(ones) * library.jobs.state_bytes(), dtype=torch.uint8)
        given = (len(logits), VOCABULARY, logits, tokens)
        forward = library.bind("forward", *given, logprobs, entropy, states)
        backward = library.bind("backward", *given, states, ones, gradient)

        last = logits[-4:].float().requires_grad_()
        wanted = in_pytorch(last, tokens[-4:])
        torch.testing.assert_close((logprobs[-4:], entropy[-4:]), wanted, atol=1e-4, rtol=0)
        (wanted_gradient,) = torch.autograd.grad(wanted, last, (ones[-4:], ones[-4:]))
        torch.testing.assert_close(gradient[-4:].float(), wanted_gradient, atol=1e-5, rtol=2**-7)
        self.compare("calibrant", forward, backward)

    def measure(self, name: str, function: Statistics) -> None:
        leaf = self.logits.detach().requires_grad_()
        outputs = function(leaf, self.tokens)
        self.compare(
            name,
            lambda: function(self.logits, self.tokens),
            lambda: torch.autograd.grad(outputs, leaf, (self.ones, self.ones), retain_graph=True),
        )


def measure_tokens(library: Library, rows: int, tokens: int) -> None:
    with torch.device("cuda"):
        rewards, pass_rates = torch.rand(rows).round(), torch.full((rows,), 0.75)
        mask = torch.ones(rows, tokens, dtype=torch.bool)
        student, teacher, entropy = (scale * torch.rand(rows, tokens) for scale in (-8, -8, 4))
        advantages, returns = torch.empty(rows, tokens), torch.empty(rows, tokens)

    def measure(title: str, moved: list[torch.Tensor], name: str, *arrays: torch.Tensor) -> None:
        job = library.bind(name, rows, tokens, *arrays)
        moved_bytes = sum(x.nbytes for x in moved)
        beside_a_copy(f"{title}, {rows} x {tokens}", moved_bytes, {"calibrant": job})

    measure("GRPO onto tokens", [mask, advantages], "grpo", rewards, mask, advantages)
    trac = [mask, student, teacher, entropy, advantages]
    # Its first pass also stores the token rewards, which the second reads with the mask again.
    measure("TRAC", [*trac, advantages, advantages, mask], "trac", rewards, pass_rates, *trac)
    gae = [mask, student, entropy, advantages, returns]
    measure("GAE with returns", gae, "gae", *gae)


def liger_grpo(head: heads.Head) -> tuple[torch.Tensor, ...]:
    """Liger's other head, which does not need NVIDIA's CuTe DSL."""
    loss = importlib.import_module("liger_kernel.chunked_loss").LigerFusedLinearGRPOLoss(
        beta=0, use_ref_model=False, loss_type="bnpo"
    )
    hidden, tokens = head.in_rollouts(head.hidden), head.in_rollouts(head.tokens)
    given = (hidden, head.weight, tokens, torch.ones_like(tokens), head.advantages[:, 0])
    return head.gradients(loss(*given, old_per_token_logps=head.old)[0])


def measure_head(head: heads.Head, name: str, job: heads.HeadJob) -> None:
    heads.check_agreement(name, job(), head.fused())
    title = f"PPO's head, {' x '.join(map(str, head.hidden.shape))} x {VOCABULARY} bfloat16"
    compare(title, {"bare products": head.bare_products, name: job}, calls=1)


def try_rival(name: str, measure: Callable[[str, Any], None], rival: Any) -> None:
    try:
        measure(name, rival)
    except Exception as failure:
        traceback.print_exc(limit=-2)
        print_row(f"Not measured: {type(failure).__name__}", name, "", "", "", "")


def main() -> None:
    # The compiled backward pass runs many times on one forward pass.
    importlib.import_module("torch._functorch.config").__setattr__("donated_buffer", False)
    library = Library(sys.argv[1])
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, medians of 7 turns\n")
    print_row("Job", "Code", "ms", "Ratio", "Speed", "Peak MiB")
    print_row("---", "---", *["--:"] * 4)

    for rows, tokens in ((8192, 4096), (8192, 4095), (256, 4096), (8, 4096)):
        measure_tokens(library, rows, tokens)
    batches = [Logits(8192), Logits(64)]
    for batch in batches:
        batch.measure_library(library)
        batch.measure("from Python", calibrant.token_stats)
    head = heads.Head(8192, 4096, torch.bfloat16, "cuda")
    on_head = partial(measure_head, head)
    on_head("head_loss", head.fused)
    # Plain PyTorch checks the gradients with which the rivals must agree.
    on_head("PyTorch", head.with_logprobs(heads.by_pytorch))

    # TRL's head imports this module only for DeepSpeed's sake, and it needs all of TRL's packages.
    sys.modules["trl.trainer.utils"] = Mock(maybe_gather_lm_head_ctx=lambda *_: nullcontext())
    # Those that compile come last, in case the time runs out.
    try_rival("TRL", on_head, head.with_logprobs(heads.by_trl))
    try_rival("Liger", on_head, head.with_logprobs(heads.by_liger))
    try_rival("Liger's GRPO", on_head, partial(liger_grpo, head))
    for batch in batches:
        try_rival("TRL", batch.measure, by_trl)
        try_rival("torch.compile", batch.measure, torch.compile(in_pytorch, dynamic=False))
    compiled = torch.compile(heads.by_pytorch, dynamic=False)
    try_rival("torch.compile", on_head, head.with_logprobs(compiled))


if __name__ == "__main__":
    main()
