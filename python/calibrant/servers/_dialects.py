"""The requests of each kind of server."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ._http import Endpoint, ServerError
from ._teacher_replies import TeacherScores, openai_teacher, sglang_teacher, vllm_teacher

#: A context, and the target to score after it.
Pair = tuple[list[int], list[int]]

#: A server fills in a setting that a request leaves out, often from the model's own files, and may
#: report its log-probs after it.
_NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0}
_NEUTRAL = {
    "temperature": 1,
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    **_NO_PENALTIES,
}
#: They say what is asked, or what shape the reply has.
_OWN_FIELDS = frozenset(
    {
        "model",
        "messages",
        "prompt",
        "input_ids",
        "sampling_params",
        "n",
        "stream",
        "logprobs",
        "top_logprobs",
        "prompt_logprobs",
        "n_probs",
        "post_sampling_probs",
    }
)


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int
    temperature: float
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def named(self, **renamed: str) -> dict[str, Any]:
        return {renamed.get(name, name): value for name, value in vars(self).items()}


class OpenAi:
    """It can only judge. The others can be teachers too."""

    batches: ClassVar = False
    #: What a judge's request adds, and what makes the server continue the last message, if it can.
    judging: ClassVar[dict[str, Any]] = {"max_completion_tokens": 1, "temperature": 1, "top_p": 1}
    continuing: ClassVar[dict[str, Any] | None] = None

    def __init__(self, endpoint: Endpoint, api: str, model: str | None, top_k: int) -> None:
        self.endpoint, self.api, self._model, self.top_k = endpoint, api, model, top_k
        for name, value in endpoint.extra_body.items():
            if name in _OWN_FIELDS or self.judging.get(name, value) != value:
                raise ValueError(
                    f"extra_body has {name!r}, which Server must set itself to read the model's "
                    "own probabilities"
                )

    @functools.cached_property
    def model(self) -> str:
        if self._model is not None:
            return self._model
        names = [entry["id"] for entry in self.endpoint.request(f"{self.api}/models")["data"]]
        if len(names) != 1:
            raise ServerError(f"the server has the models {names[:9]}; name one with model=", 404)
        return names[0]

    def next_token(self, messages: list[Any], start: str) -> Any:
        """The entry for the token after `start`, with which the reply begins."""
        body = {
            "model": self.model,
            "messages": messages,
            "logprobs": True,
            "top_logprobs": self.top_k,
            **self.judging,
        }
        if start:
            body |= {
                "messages": [*messages, {"role": "assistant", "content": start}],
                **(self.continuing or {}),
            }
        reply = self.endpoint.request(f"{self.api}/chat/completions", body)
        return reply["choices"][0]["logprobs"]["content"][0]


class Vllm(OpenAi):
    batches = True
    judging: ClassVar = {"max_tokens": 1, **_NEUTRAL}
    continuing: ClassVar = {"continue_final_message": True, "add_generation_prompt": False}

    def score(self, pairs: Sequence[Pair]) -> list[TeacherScores]:
        body = {
            "model": self.model,
            "prompt": [context + target for context, target in pairs],
            "max_tokens": 1,
            "prompt_logprobs": self.top_k,
            **_NEUTRAL,
        }
        choices = sorted(
            self.endpoint.request("/v1/completions", body)["choices"],
            key=lambda choice: choice["index"],
        )
        return [
            vllm_teacher(target, choice["prompt_logprobs"][len(context) :])
            for (context, target), choice in zip(pairs, choices, strict=True)
        ]

    def sample(self, context: list[int], how: Sampling, seed: int) -> str:
        body = how.named(max_new_tokens="max_tokens") | {
            "model": self.model,
            "prompt": context,
            "top_k": how.top_k or -1,
            "seed": seed,
            **_NO_PENALTIES,
        }
        return self.endpoint.request("/v1/completions", body)["choices"][0]["text"]

    def text_of(self, tokens: list[int]) -> str:
        body = {"model": self.model, "tokens": tokens}
        return self.endpoint.request("/detokenize", body)["prompt"]


class Sglang(Vllm):
    continuing: ClassVar = {"continue_final_message": True}

    def score(self, pairs: Sequence[Pair]) -> list[TeacherScores]:
        body = {
            "input_ids": [context + target for context, target in pairs],
            "sampling_params": {"max_new_tokens": 0},
            "return_logprob": True,
            "logprob_start_len": [len(context) - 1 for context, _ in pairs],  # whose entry is null
            "top_logprobs_num": self.top_k,
        }
        replies = [reply["meta_info"] for reply in self.endpoint.request("/generate", body)]
        return [
            sglang_teacher(
                target, reply["input_token_logprobs"][1:], reply["input_top_logprobs"][1:]
            )
            for (_, target), reply in zip(pairs, replies, strict=True)
        ]

    def sample(self, context: list[int], how: Sampling, seed: int) -> str:
        settings = how.named() | {"top_k": how.top_k or -1, "sampling_seed": seed, **_NO_PENALTIES}
        return self.endpoint.request(
            "/generate", {"input_ids": context, "sampling_params": settings}
        )["text"]

    def text_of(self, tokens: list[int]) -> str:
        return self.endpoint.request("/detokenize", {"model": self.model, "tokens": tokens})["text"]


class LlamaCpp(Vllm):
    """Its log-probs are from before temperature and bias."""

    batches = False
    judging: ClassVar = {"max_tokens": 1, "temperature": 0}
    continuing: ClassVar = {}

    def score(self, pairs: Sequence[Pair]) -> list[TeacherScores]:
        ((context, target),) = pairs
        # What an earlier rollout left in the cache would change the rounding.
        scores = [
            self._forced(context + target[:place], token, cached=place > 0)
            for place, token in enumerate(target)
        ]
        logprobs, entropy = np.array(scores).reshape(-1, 2).T
        return [TeacherScores(logprobs, entropy, 1.0)]

    def _forced(self, prompt: list[int], token: int, *, cached: bool) -> tuple[float, float]:
        """It scores no prompt, so a bias makes it write the token."""
        body = {
            "prompt": prompt,
            "n_predict": 1,
            "n_probs": self.top_k,
            "temperature": 0,
            "logit_bias": [[token, 1e4]],
            "cache_prompt": cached,
        }
        try:
            entries = self.endpoint.request("/completion", body, final=frozenset({500})).get(
                "completion_probabilities", []
            )
        except ServerError as fault:
            if fault.status != 500:  # which is its answer to part of a character
                raise
            return math.nan, math.nan
        scores = openai_teacher(entries, [token])
        return scores.teacher_logprobs[0], scores.teacher_entropy[0]

    def sample(self, context: list[int], how: Sampling, seed: int) -> str:
        body = how.named(max_new_tokens="n_predict", repetition_penalty="repeat_penalty")
        body |= {
            "prompt": context,
            "seed": seed,
            "cache_prompt": False,
            # As in transformers, the penalty sees every token, and the samplers run in this order.
            "repeat_last_n": len(context) + how.max_new_tokens,
            "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
            "dynatemp_range": 0,
            "mirostat": 0,
            **_NO_PENALTIES,
        }
        return self.endpoint.request("/completion", body)["content"]

    def text_of(self, tokens: list[int]) -> str:
        return self.endpoint.request("/detokenize", {"tokens": tokens})["content"]


DIALECTS = {"vllm": Vllm, "sglang": Sglang, "llama.cpp": LlamaCpp, "openai": OpenAi}
