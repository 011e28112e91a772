"""Times a training step of TRL's GRPOTrainer, and of CalibrantTrainer with GRPO and with TRAC.

It also times what shadow mode adds to a step.
"""

import random
import statistics
import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from calibrant.trl import Audit, CalibrantTrainer, Grpo, Trac, shadow

MODEL, ROLLOUTS, TOKENS, STEPS = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, 64, 4


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.starts: list[float] = []
        self.steps: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.starts.append(time.perf_counter())

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps.append(time.perf_counter() - self.starts[-1])


def share_of_e(completions: list[Any], **_: Any) -> list[float]:
    """It differs within every group, so that no rollout is idle."""
    return [
        reply[0]["content"].count("e") / max(len(reply[0]["content"]), 1) for reply in completions
    ]


def noise(completions: list[Any], **_: Any) -> list[float]:
    return [random.random() for _ in completions]


class Shadowed(GRPOTrainer):
    """A step's time varies by more than its shadow takes, so that is timed alone, afterwards."""

    #: The median time of the shadow, with a full window and a log at every step.
    seconds = 0.0
    _repeats = False

    def train(self) -> None:
        audit = Audit([noise, noise], noise, share=0.1, candidate=Grpo(), texts=True)
        shadow(self, audit)
        super().train()
        self._repeats, times = True, []
        self.model.train()
        for count in range(audit.window // ROLLOUTS + 20):
            start = time.perf_counter()
            self._generate_and_score_completions([])
            if count >= audit.window // ROLLOUTS:
                self.log({})
                times.append(time.perf_counter() - start)
        Shadowed.seconds = statistics.median(times)

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        if not self._repeats:
            self._last = super()._generate_and_score_completions(inputs)
        return self._last


def measure(kind: Any, settings: dict[str, Any], **more: Any) -> tuple[float, torch.Tensor]:
    """The median step after the first, and how far the steps moved the weights."""
    questions = [
        f"Ada has {had} apples and gets 7 more. How many has she now? Explain."
        for had in range(2 * STEPS)
    ]
    dataset = Dataset.from_list(
        [
            {"prompt": [{"role": "user", "content": each}], "teacher_pass_rate": 0.5}
            for each in questions
        ]
    )
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            max_steps=STEPS,
            per_device_train_batch_size=ROLLOUTS,
            num_generations=4,
            max_completion_length=TOKENS,
            generation_kwargs={"min_new_tokens": TOKENS},
            optim="sgd",
            learning_rate=1e-3,
            bf16=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        )
        trainer = kind(MODEL, share_of_e, config, dataset, callbacks=[clock], **more)
        trainer.remove_callback(PrinterCallback)
        before = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()
        trainer.train()
    return statistics.median(clock.steps[1:]), torch.nn.utils.parameters_to_vector(
        trainer.model.parameters()
    ).detach() - before


def main() -> None:
    torch.set_num_threads(2)
    print(f"{MODEL}, {ROLLOUTS} rollouts of {TOKENS} tokens, float32, 2 threads\n")
    print(
        "| Trainer | Seconds a step | Against ours with GRPO | Its update's distance from ours "
        "|\n|---|--:|--:|--:|"
    )
    settings = {"pad_to_multiple_of": None, "gradient_checkpointing": False}
    ours, update = measure(CalibrantTrainer, settings)
    print(f"| CalibrantTrainer | {ours:.1f} | 1 | |", flush=True)
    stock, other = measure(Shadowed, settings)
    print(
        f"| GRPOTrainer, in shadow | {stock:.1f} | {stock / ours:.2f} | "
        f"{(other - update).norm() / update.norm():.0e} |",
        flush=True,
    )
    teacher = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    trac, _ = measure(CalibrantTrainer, settings, method=Trac(teacher))
    print(f"| CalibrantTrainer with TRAC | {trac:.1f} | {trac / ours:.2f} | |")
    print(f"\nThe shadow takes {1000 * Shadowed.seconds:.0f} ms: {Shadowed.seconds / stock:.2%}")


if __name__ == "__main__":
    main()
