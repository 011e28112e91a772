"""A language model on the task: its adapters, its samples and its held-out accuracy."""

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
VALIDATION, TEST = 1001, 1002


def lora(model: Any) -> LoraConfig:
    transposed = any(type(part).__name__ == "Conv1D" for part in model.modules())
    return LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", fan_in_fan_out=transposed)


class Descent:
    """Adam on the active adapter, at a rate that falls to 0, as TRL's does."""

    def __init__(self, model: Any, rate: float, steps: int) -> None:
        self._weights = [each for each in model.parameters() if each.requires_grad]
        self._adam = torch.optim.Adam(self._weights, lr=rate)
        self._decay = torch.optim.lr_scheduler.LinearLR(self._adam, 1.0, 0.0, steps)

    def step(self, loss: torch.Tensor) -> None:
        self._adam.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._adam.step()
        self._decay.step()


@dataclass(frozen=True)
class Policy:
    model: Any
    tokenizer: Any
    task: Task

    @classmethod
    def load(cls, name: str, task: Task) -> "Policy":
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        for word in task.words:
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

    def with_adapter(self, seed: int) -> "Policy":
        """A copy with a new adapter, which is all that trains."""
        torch.manual_seed(seed)
        return replace(
            self, model=get_peft_model(copy.deepcopy(self.model), lora(self.model)).eval()
        )

    def logprobs(self, rows: torch.Tensor) -> torch.Tensor:
        """Of each row's completion, with gradients."""
        length = self.task.wanted
        logits = self.model(input_ids=rows[:, :-1], logits_to_keep=length, use_cache=False).logits
        return calibrant.token_stats(logits, rows[:, -length:]).logprob

    def verify(self, rows: torch.Tensor, problems: list[Problem]) -> list[float]:
        """Takes one problem a row."""
        texts = self.tokenizer.batch_decode(rows[:, -self.task.wanted :])
        return verifier(texts, [problem["solution"] for problem in problems])

    def sample(self, problems: list[Problem], each: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Rows of prompt and completion at temperature 1, and the verifier's verdicts."""
        rows = Prefixes(self.model, ADAPTER, self.prompts(problems))
        rows.branch(each)
        rows.sample(self.task.wanted)
        repeated = [problem for problem in problems for _ in range(each)]
        return rows.ids, torch.tensor(self.verify(rows.ids, repeated))

    def accuracy(self, seed: int, prompts: int) -> float:
        """The share of right samples, on prompts that no training has seen."""
        torch.manual_seed(seed)
        return self.sample(self.task.problems(prompts, seed), 4)[1].mean().item()
