"""A language model on the task: its adapters, its warm start, and its held-out accuracy."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import calibrant

from .prefixes import Prefixes
from .task import Problem, Task, verifier

ADAPTER = "default"
#: Seeds of problems, apart from those of the runs.
WARM_START, VALIDATION, TEST = 1000, 1001, 1002


def lora(model: Any) -> LoraConfig:
    transposed = any(type(part).__name__ == "Conv1D" for part in model.modules())
    return LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", fan_in_fan_out=transposed)


def optimizer_of(model: Any, rate: float) -> torch.optim.Optimizer:
    """For the active adapter."""
    return torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=rate)


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
    optimizer.step()


@dataclass(frozen=True)
class Policy:
    model: Any
    tokenizer: Any
    task: Task

    @classmethod
    def load(cls, name: str, task: Task) -> "Policy":
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        for word in (*task.words, *task.held_out_words):
            if len(tokenizer.tokenize(f" {word}")) != 1:
                raise ValueError(
                    f"{name} splits the word {word!r}; the task needs one token a word"
                )
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        return cls(model.to("cuda" if torch.cuda.is_available() else "cpu").eval(), tokenizer, task)

    def encode(self, texts: Iterable[str], *, starts: bool = True) -> torch.Tensor:
        """Texts of one length. Only those that start a row get special tokens."""
        ids = self.tokenizer(list(texts), add_special_tokens=starts)["input_ids"]
        return torch.tensor(ids, device=self.model.device)

    def prompts(self, problems: list[Problem]) -> torch.Tensor:
        return self.encode(problem["prompt"] for problem in problems)

    @property
    def completion_length(self) -> int:
        return len(self.tokenizer.tokenize(self.task.problems(1, 0)[0]["solution"]))

    def with_adapter(self, seed: int) -> "Policy":
        """A copy with a new adapter, which is all that trains."""
        torch.manual_seed(seed)
        return replace(
            self, model=get_peft_model(copy.deepcopy(self.model), lora(self.model)).eval()
        )

    def logprobs(self, rows: torch.Tensor) -> torch.Tensor:
        """Of each row's completion, with gradients."""
        length = self.completion_length
        logits = self.model(input_ids=rows[:, :-1], logits_to_keep=length, use_cache=False).logits
        return calibrant.token_stats(logits, rows[:, -length:]).logprob

    def warm_started(self, steps: int, rate: float = 2e-3, batch: int = 8) -> "Policy":
        """After supervised steps on solutions, merged into the weights."""
        taught = self.with_adapter(WARM_START)
        optimizer = optimizer_of(taught.model, rate)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, steps)
        problems = self.task.problems(steps * batch, WARM_START)
        for step in range(steps):
            texts = (each["prompt"] + each["solution"] for each in problems[step::steps])
            descend(optimizer, -taught.logprobs(self.encode(texts)).mean())
            decay.step()
        return replace(self, model=taught.model.merge_and_unload())

    def verify(self, rows: torch.Tensor, problems: list[Problem]) -> list[float]:
        """Takes one problem a row."""
        texts = self.tokenizer.batch_decode(rows[:, -self.completion_length :])
        return verifier(texts, [problem["reference"] for problem in problems])

    def sample(self, problems: list[Problem], each: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Rows of prompt and completion at temperature 1, and the verifier's verdicts."""
        rows = Prefixes(self.model, ADAPTER, self.prompts(problems))
        rows.branch(each)
        rows.sample(self.completion_length)
        repeated = [problem for problem in problems for _ in range(each)]
        return rows.ids, torch.tensor(self.verify(rows.ids, repeated))

    def accuracy(self, seed: int, prompts: int) -> float:
        """The share of right samples, on words that no training has seen."""
        torch.manual_seed(seed)
        return self.sample(self.task.problems(prompts, seed, held_out=True), 4)[1].mean().item()
