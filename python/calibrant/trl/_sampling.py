"""Renders prompts, and samples a model, as the trainer does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from ..servers._dialects import Sampling
from ._heads import evaluating
from ._scoring import padded


def render(tokenizer: Any, prompt: Any, template_settings: Mapping[str, Any]) -> list[int]:
    if isinstance(prompt, str):
        rendered = tokenizer.bos_token is not None and prompt.startswith(tokenizer.bos_token)
        return tokenizer(prompt, add_special_tokens=not rendered)["input_ids"]
    return tokenizer.apply_chat_template(
        prompt, add_generation_prompt=True, return_dict=True, **template_settings
    )["input_ids"]


def template_settings_of(trainer: Any, tokenizer: Any) -> dict[str, Any]:
    own = {"chat_template": trainer.chat_template} if tokenizer is trainer._tokenizer else {}
    return {"tools": trainer.tools or None, **own, **trainer.chat_template_kwargs}


def sampling_of(args: Any) -> Sampling:
    """Of a GRPOConfig."""
    settings = {
        "max_new_tokens": args.max_completion_length,
        "temperature": args.temperature,
        "top_p": args.top_p,
        "top_k": args.top_k,
        "min_p": args.min_p,
        "repetition_penalty": args.repetition_penalty,
    }
    settings |= {
        name: value for name, value in (args.generation_kwargs or {}).items() if name in settings
    }
    if settings["max_new_tokens"] is None:
        raise ValueError(
            "max_completion_length is None, but the teacher's samples need a limit; set it, or "
            "give the dataset its pass rates"
        )
    return Sampling(**{name: value for name, value in settings.items() if value is not None})


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    own = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    listed = [tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])]
    return [token for token in dict.fromkeys(listed) if token is not None]


def unpadded(
    generate: Callable[[list[list[int]]], list[list[int]]], contexts: Sequence[list[int]]
) -> list[list[int]]:
    """Samples after the contexts of each length apart, for a model that minds padding."""
    completions = {
        length: iter(generate([each for each in contexts if len(each) == length]))
        for length in sorted(set(map(len, contexts)))
    }
    return [next(completions[len(each)]) for each in contexts]


def sample(
    model: Any, contexts: Sequence[list[int]], how: Sampling, ends: list[int], **more: Any
) -> list[list[int]]:
    """Each completion, with its end token. Every setting is given, so none is the model's own."""
    ids = padded(contexts, -1, model.device, "left")
    settings = {
        **how.named(),
        "do_sample": True,
        "num_beams": 1,
        "no_repeat_ngram_size": 0,
        "typical_p": 1.0,
    }
    config = GenerationConfig(
        **settings | more | {"eos_token_id": ends, "pad_token_id": ends[0], "disable_compile": True}
    )
    with evaluating(model):
        rows = model.generate(
            input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), generation_config=config
        )[:, ids.shape[1] :]
    ended = torch.isin(rows, torch.tensor(ends, device=rows.device))
    return [row[kept].tolist() for row, kept in zip(rows, ended.cumsum(1) == ended, strict=True)]
