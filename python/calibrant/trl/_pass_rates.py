"""Measures a teacher's expertise on each prompt, by sampling it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from ._scoring import evaluating


def teacher_pass_rates(
    dataset: Iterable[Mapping[str, Any]],
    teacher: Any,
    tokenizer: Any,
    verifier: Callable[..., Sequence[float | None]],
    *,
    samples: int = 8,
    max_new_tokens: int = 256,
    temperature: float = 1.0,
) -> list[float]:
    """The verifier's mean over the teacher's samples for each row: `dataset.add_column` takes it.

    `verifier` is called like a TRL reward function, and None counts as a failure.
    """
    rates = []
    for example in dataset:
        prompt = example["prompt"]
        chat = not isinstance(prompt, str)
        if chat:
            ids = tokenizer.apply_chat_template(
                prompt, add_generation_prompt=True, return_dict=True
            )["input_ids"]
        else:
            ids = tokenizer(prompt)["input_ids"]
        given = torch.tensor([ids] * samples, device=teacher.device)
        with evaluating(teacher):
            sampled = teacher.generate(
                given,
                attention_mask=torch.ones_like(given),
                do_sample=True,
                temperature=temperature,
                top_k=0,
                top_p=1.0,
                max_new_tokens=max_new_tokens,
                pad_token_id=tokenizer.eos_token_id,
            )[:, len(ids) :].tolist()
        end = tokenizer.eos_token_id
        sampled = [row[: row.index(end) + 1] if end in row else row for row in sampled]
        texts = tokenizer.batch_decode(sampled, skip_special_tokens=True)
        completions = (
            [[{"role": "assistant", "content": text}] for text in texts] if chat else texts
        )
        columns = {
            name: [value] * samples
            for name, value in example.items()
            if name not in ("prompt", "completion")
        }
        rewards = verifier(
            prompts=[prompt] * samples, completions=completions, completion_ids=sampled, **columns
        )
        rates.append(sum(reward or 0.0 for reward in rewards) / samples)
    return rates
