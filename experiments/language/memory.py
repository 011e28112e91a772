"""The memory of two adapters on one backbone, against two models with an adapter each."""

import multiprocessing
import resource
import sys
from dataclasses import replace

import torch
from peft import get_peft_model

from .judge import Judge
from .policy import ADAPTER, Descent, Policy, lora
from .protocol import table
from .task import Task


def _peak() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(name: str, task: Task, backbones: int) -> tuple[int, int]:
    """The weights' bytes, and how far the peak rises to load them and train both for a step."""
    before = _peak()
    loaded = [Policy.load(name, task) for _ in range(backbones)]
    policies = [
        replace(each, model=get_peft_model(each.model, lora(each.model))) for each in loaded
    ]
    Judge(policies[-1]).learn(steps=1)
    rows, _ = policies[0].sample(task.problems(2, 0), 8)
    Descent(policies[0].model, 1e-4, 1).step(policies[0].logprobs(rows).mean())
    held = [dict(each.model.named_parameters()) for each in policies]
    # A judge on a model of its own has no use for the policy's adapter.
    unused = sum(each.nbytes for key, each in held[-1].items() if f".{ADAPTER}." in key)
    total = sum(each.nbytes for model in held for each in model.values())
    return total - unused * (backbones - 1), _peak() - before


def compare(name: str, task: Task) -> str:
    rows = []
    for title, backbones in (("One backbone", 1), ("Two models", 2)):
        # A new process, and not a child of this one, whose peak it would inherit.
        with multiprocessing.get_context("forkserver").Pool(1) as fresh:
            sizes = fresh.apply(measure, (name, task, backbones))
        rows.append([title, *(size >> 20 for size in sizes)])
    return table(["Policy and judge", "Weights, MiB", "Peak growth, MiB"], rows)
