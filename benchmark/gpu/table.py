"""Times the CUDA back end beside a copy, torch.compile and TRL's kernel: table.py GPU_JOBS.so

The rows of TRL and of Calibrant's Python package appear if they are on the Python path. For TRL,
an unpacked wheel is enough, but its head needs transformers. The heads need benchmark/python there.
"""

import ctypes
import importlib.util
import runpy
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

VOCABULARY = 151_936
Job = Callable[[], object]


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


def medians(jobs: dict[str, Job], calls: int = 10) -> dict[str, float]:
    turns = [{name: milliseconds(job, calls) for name, job in jobs.items()} for _ in range(7)]
    return {name: statistics.median(turn[name] for turn in turns) for name in jobs}


def compare(title: str, moved_bytes: int, jobs: dict[str, Job]) -> None:
    """The yardstick is a copy that reads and writes `moved_bytes` in all."""
    source = torch.randint(256, (moved_bytes // 2,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    times = medians({"copy": lambda: target.copy_(source), **jobs})
    for name, taken in times.items():
        print(
            f"| {title if name == 'copy' else '':46} | {name:13} | {taken:7.3f} "
            f"| {moved_bytes / taken / 1e6:6.0f} | {taken / times['copy']:5.2f} |",
            flush=True,
        )


def in_pytorch(logits: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    logprobs = logits.float().log_softmax(-1)
    return logprobs.gather(1, tokens[:, None])[:, 0], -(logprobs.exp() * logprobs).sum(-1)


def rivals() -> dict[str, Any]:
    found: dict[str, Any] = {}
    if importlib.util.find_spec("calibrant") is not None:
        found["from Python"] = importlib.import_module("calibrant").token_stats
    found["torch.compile"] = torch.compile(in_pytorch, dynamic=False)
    trl = importlib.util.find_spec("trl")
    if trl is not None and trl.origin is not None:
        # The one file, which needs none of TRL's own dependencies.
        kernel = Path(trl.origin).parent / "kernels" / "logprob_entropy.py"
        if kernel.exists():
            names = runpy.run_path(str(kernel), run_name="trl_kernel")
            found["TRL"] = names["selective_log_softmax_and_entropy"]
    return found


def measure_logits(library: Library, rows: int, others: dict[str, Any]) -> None:
    with torch.device("cuda"):
        logits = torch.randn(rows, VOCABULARY, dtype=torch.bfloat16).mul_(4)
        tokens = torch.randint(VOCABULARY, (rows,))
        logprobs, entropy, ones = torch.empty(rows), torch.empty(rows), torch.ones(rows)
        states = torch.empty(rows * library.jobs.state_bytes(), dtype=torch.uint8)
    gradient = torch.empty_like(logits)
    given = (rows, VOCABULARY, logits, tokens)
    forward = {"calibrant": library.bind("forward", *given, logprobs, entropy, states)}
    backward = {"calibrant": library.bind("backward", *given, states, ones, gradient)}

    last = logits[-4:].float().requires_grad_()
    wanted = in_pytorch(last, tokens[-4:])
    torch.testing.assert_close((logprobs[-4:], entropy[-4:]), wanted, atol=1e-4, rtol=0)
    (wanted_gradient,) = torch.autograd.grad(wanted, last, (ones[-4:], ones[-4:]))
    torch.testing.assert_close(gradient[-4:].float(), wanted_gradient, atol=1e-5, rtol=2**-7)

    leaf = logits.detach().requires_grad_()

    def add_rival(name: str, rival: Any) -> None:
        outputs = rival(leaf, tokens)
        forward[name] = lambda: rival(logits, tokens)
        backward[name] = lambda: torch.autograd.grad(outputs, leaf, (ones, ones), retain_graph=True)

    for name, rival in others.items():
        add_rival(name, rival)
    compare(f"Token statistics, {rows} x {VOCABULARY} bfloat16", logits.nbytes, forward)
    compare("Their backward pass", 2 * logits.nbytes, backward)


def measure_tokens(library: Library, rows: int, tokens: int) -> None:
    with torch.device("cuda"):
        rewards, pass_rates = torch.rand(rows).round(), torch.full((rows,), 0.75)
        mask = torch.ones(rows, tokens, dtype=torch.bool)
        student, teacher, entropy = (scale * torch.rand(rows, tokens) for scale in (-8, -8, 4))
        advantages, returns = torch.empty(rows, tokens), torch.empty(rows, tokens)

    def measure(title: str, moved: list[torch.Tensor], name: str, *arrays: torch.Tensor) -> None:
        job = library.bind(name, rows, tokens, *arrays)
        compare(f"{title}, {rows} x {tokens}", sum(x.nbytes for x in moved), {"calibrant": job})

    measure("GRPO onto tokens", [mask, advantages], "grpo", rewards, mask, advantages)
    trac = [mask, student, teacher, entropy, advantages]
    # Its first pass also stores the token rewards, which the second reads with the mask again.
    measure("TRAC", [*trac, advantages, advantages, mask], "trac", rewards, pass_rates, *trac)
    gae = [mask, student, entropy, advantages, returns]
    measure("GAE with returns", gae, "gae", *gae)


def measure_heads() -> None:
    """The yardstick is the three bare products."""
    heads = importlib.import_module("heads")
    head = heads.Head(8192, 4096, torch.bfloat16, "cuda")
    jobs: dict[str, Job] = {"products": head.bare_products, "head_loss": head.fused}
    liger = "Liger" if importlib.util.find_spec("cutlass") else "Liger, no CuTe"
    compiled = torch.compile(heads.by_pytorch, dynamic=False)
    for name, rival in {
        "torch.compile": compiled,
        "TRL": heads.by_trl,
        liger: heads.by_liger,
    }.items():
        job = head.with_logprobs(rival)
        try:
            heads.check_agreement(name, job(), head.fused())
        except ImportError as missing:
            print(f"The head of {name} was not measured: {missing}", file=sys.stderr)
        else:
            jobs[name] = job
    times = medians(jobs, calls=1)
    for name, taken in times.items():
        title = f"PPO's head, 8192 x 4096 x {VOCABULARY} bfloat16" if name == "products" else ""
        print(
            f"| {title:46} | {name:13} | {taken:7.3f} | {'':6} | {taken / times['products']:5.2f} |"
        )


def main() -> None:
    # The compiled backward pass runs many times on one forward pass.
    importlib.import_module("torch._functorch.config").__setattr__("donated_buffer", False)
    library, others = Library(sys.argv[1]), rivals()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, medians of 7 turns\n")
    print(f"| {'Job':46} | {'Code':13} | {'ms':>7} | {'GB/s':>6} | Ratio |")
    print(f"|{'-' * 48}|{'-' * 15}|--------:|-------:|------:|")
    for rows, tokens in ((8192, 4096), (8192, 4095), (256, 4096), (8, 4096)):
        measure_tokens(library, rows, tokens)
    measure_logits(library, 8192, others)
    measure_logits(library, 64, others)
    if "from Python" in others:
        measure_heads()
    else:
        print("\nNo head was measured: Calibrant's package is not on the Python path.")
    if "TRL" not in others:
        print("\nTRL's kernel was not measured: its package is not on the Python path.")


if __name__ == "__main__":
    main()
