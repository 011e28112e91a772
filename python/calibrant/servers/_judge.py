"""A served model that picks among options, as a reward function."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._engine.arrays import Array, in_numpy
from ._judge_replies import begun, read, summed, top_of
from ._server import Server

#: A less likely start of an option is not worth a further request.
_FAINT = math.log(1e-3)


class Judge:
    """Its reward is the mean of `values`, by the judge's probabilities of the `options`.

    `question` is a format string, or a function that gives a string or messages. Either gets
    `prompt`, `completion` and the dataset's columns by name. By default numbers have values from 0
    to 1, and of two other options the first has 1.

    An option may span tokens, as 10 often does. An OpenAI-style API cannot read on, and so refuses
    what seems to be one, unless `single_tokens` says that there is none.
    """

    def __init__(
        self,
        server: Server,
        options: Sequence[str],
        question: str | Callable[..., Any],
        *,
        values: Sequence[float] | None = None,
        single_tokens: bool = False,
        name: str = "judge",
    ) -> None:
        if not isinstance(server, Server):
            raise TypeError(f"the server must be a servers.Server, not a {type(server).__name__}")
        self._options = [str(option) for option in options]
        if (
            isinstance(options, str)
            or len(self._options) < 2
            or not all(map(str.strip, self._options))
        ):
            raise ValueError("options must be a list of two or more, and none may be blank")
        summed(self._options, [])  # refuses one that is given twice
        self._values = (
            _usual_values(self._options)
            if values is None
            else in_numpy("values", values, "float64")
        )
        if self._values.shape != (len(self._options),) or not np.isfinite(self._values).all():
            raise ValueError("values must be one finite number for each option")
        self._dialect, self._question, self._single_tokens = (
            server._dialect,
            question,
            single_tokens,
        )
        self.__name__ = name

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        """None where the request failed, or the options have under 0.1% of the probability."""
        by_row = {
            name: values
            for name, values in columns.items()
            if isinstance(values, list) and len(values) == len(prompts)
        }
        questions = [
            self._asked(prompt, completion, {name: values[row] for name, values in by_row.items()})
            for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True))
        ]
        rows = self.probabilities(questions)
        totals = rows.sum(1)
        if faint := int(((totals > 0) & (totals < math.exp(_FAINT))).sum()):
            warnings.warn(
                f"{faint} of {len(rows)} replies hardly begin with an option, and are missing; "
                "ask the judge to answer at once, with no reasoning",
                RuntimeWarning,
                stacklevel=2,
            )
        return [
            float(row @ self._values / total) if total >= math.exp(_FAINT) else None
            for row, total in zip(rows, totals, strict=True)
        ]

    def probabilities(self, questions: Sequence[Any]) -> Array:
        """`option_probabilities` for strings or conversations. A row is all 0 where it failed."""
        conversations = [
            [{"role": "user", "content": each}] if isinstance(each, str) else list(each)
            for each in questions
        ]
        tops = self._dialect.client.each(lambda batch: [self._spellings(batch[0])], conversations)
        settled = self._single_tokens or self._dialect.continuing is not None
        return np.array([read(self._options, top or [], settled) for top in tops]).reshape(
            -1, len(self._options)
        )

    def _asked(self, prompt: Any, completion: Any, columns: dict[str, Any]) -> Any:
        if callable(self._question):
            return self._question(prompt=prompt, completion=completion, **columns)
        texts = {"prompt": _as_text(prompt), "completion": _as_text(completion)}
        try:
            return self._question.format_map(columns | texts)
        except KeyError as missing:
            raise ValueError(
                f"the judge's question names {missing}, which is no column; double a brace that "
                "is text"
            ) from None

    def _spellings(
        self, messages: list[Any], start: str = "", reached: float = 0.0
    ) -> list[tuple[str, float]]:
        """The likely replies that begin with `start`, whose log-prob is `reached`."""
        found, ending = [], 1.0
        reads_on = self._dialect.continuing is not None and not self._single_tokens
        for text, logprob in top_of(self._options, self._dialect.next_token(messages, start)):
            spelled, total = start + text, reached + logprob
            goes_on = bool(text) and bool(begun(self._options, spelled))
            completes = bool(text.strip()) and summed(self._options, [(spelled, 0.0)]).any()
            if start and not (goes_on or completes or text[:1].isalnum()):
                continue  # the reply so far is a whole word
            ending -= math.exp(logprob)
            found += (
                self._spellings(messages, spelled, total)
                if reads_on and goes_on and total > _FAINT
                else [(spelled, total)]
            )
        return [*found, (start, reached + math.log(ending))] if start and ending > 0 else found


def _as_text(given: Any) -> str:
    """Several messages each get their role before them."""
    if isinstance(given, str):
        return given
    texts = [
        content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
        for content in (message.get("content") or "" for message in given)
    ]
    if len(texts) == 1:
        return texts[0]
    return "\n".join(f"{each['role']}: {text}" for each, text in zip(given, texts, strict=True))


def _usual_values(options: Sequence[str]) -> Array:
    try:
        numbers = np.array([float(option) for option in options])
    except ValueError:
        if len(options) > 2:
            raise ValueError("more than two options that are not numbers need values") from None
        return np.array([1.0, 0.0])
    return (numbers - numbers.min()) / np.ptp(numbers)
