"""Trains real language models with Calibrant, and prints the tables of docs/language-models.md."""

import argparse
import sys
from collections.abc import Iterator

from .protocol import Protocol
from .task import Task


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected 1 or more")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./run language",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("experiment", choices=["methods", "tree"], help="GRPO, TRAC and RLPR; or a judged tree")
    add("--student", default="distilbert/distilgpt2", help="a name on the model hub, or a folder")
    add("--teacher", default="openai-community/gpt2", help="with the student's tokenizer")
    add("--judge-steps", type=count, default=60, help="steps of learning from the verifier")
    add("--steps", type=count, default=Protocol.steps, help="of each run")
    add("--prompts-per-step", type=count, default=Protocol.prompts_per_step, help="of each run")
    add("--seeds", type=count, default=Protocol.seeds, help="to report")
    add("--rates", type=float, nargs="+", default=Protocol.rates, help="learning rates to try")
    given = parser.parse_args()
    if given.steps < 2:
        parser.error("timing a step needs --steps of 2 or more")
    return given


def tables(given: argparse.Namespace) -> Iterator[str]:
    from . import memory
    from .judge import Judge
    from .methods import Comparison
    from .policy import Policy
    from .pruning import Pruning

    protocol = Protocol(given.steps, given.prompts_per_step, rates=given.rates, seeds=given.seeds)
    if given.experiment == "tree":
        yield memory.compare(given.student, Task())
    student = Policy.load(given.student, Task())
    if given.experiment == "methods":
        teacher = Policy.load(given.teacher, Task())
        comparison = Comparison(student, teacher, protocol)
        yield comparison.accuracies()
    else:
        judge = Judge(student.with_adapter(0))
        judge.learn(given.judge_steps)
        pruning = Pruning(student, protocol, judge)
        yield pruning.judge_quality()
        yield pruning.tokens()
        yield pruning.learning()


if __name__ == "__main__":
    try:
        for each in tables(parse()):
            print(each, flush=True)
    except (OSError, ValueError) as fault:
        sys.exit(f"./run language: {fault}")
