"""A served model that picks among options, as a reward function."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from string import Formatter
from typing import Any

import numpy as np

from .._engine.arrays import Array, in_numpy
from .._engine.ranks import alone, gathered_items, own_rank
from .._engine.settings import switch
from ..fit import Strengths, bradley_terry
from ..judge import pick_pairs
from ..reward import judge_reply
from ._http import ServerError
from ._judge_replies import begun, cut_short, is_option, spans_tokens, summed, top_of
from ._server import Server

#: A less likely start of an option is not worth a further request.
_FAINT = math.log(1e-3)
#: The usual options, as the word that is worth 1 and those that are worth 0 against it.
_OPPOSITES = {
    "yes": ("no",),
    "y": ("n",),
    "true": ("false",),
    "correct": ("incorrect", "wrong"),
    "right": ("wrong",),
    "good": ("bad",),
    "pass": ("fail",),
    "valid": ("invalid",),
    "accept": ("reject",),
    "safe": ("unsafe",),
}

#: The usual options for a pair, by the first completion's share of the win.
_PLACES = {"a": 1.0, "b": 0.0, "1": 1.0, "2": 0.0, "first": 1.0, "second": 0.0, "tie": 0.5}

#: A reply's likely beginnings, and their log-probs.
Top = list[tuple[str, float]]


class Judge:
    """Its reward is the mean of `values`, by the judge's probabilities of the `options`.

    `question` is a format string, or a function that gives a string or messages. Either gets
    `prompt`, `completion` and the dataset's columns by name. By default numbers have values from 0
    to 1, and of a usual pair such as Yes and No, in either order, Yes has 1. Others need `values`.

    With `pairs`, the question gets two completions, as `first` and `second`, and the reward is a
    completion's `strengths` among those with the same prompt. `values` are then the first's share
    of the win, which is known for A and B, 1 and 2, First and Second, and Tie.

    A reply with no verdict is missing, by the rule of `reward.judge_reply`. If none gives one,
    `ServerError` is raised, as for a server that is down.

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
        pairs: bool = False,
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
        pairs, single_tokens = switch("pairs", pairs), switch("single_tokens", single_tokens)
        usual = _usual_places if pairs else _usual_values
        self._values = (
            usual(self._options) if values is None else in_numpy("values", values, "float64")
        )
        if self._values.shape != (len(self._options),) or not np.isfinite(self._values).all():
            raise ValueError("values must be one finite number for each option")
        if pairs:
            _check_for_pairs(question, self._values)
        self._server, self._question, self._single_tokens = server, question, single_tokens
        self._pairs = pairs
        #: Which options have come as one token, and how often each of the others seemed to begin.
        self._whole = np.full(len(self._options), single_tokens)
        self._cuts: Counter[str] = Counter()
        #: How many calls in a row may lack a verdict, and how many calls and replies now have.
        self._patience, self._silent_calls, self._silent_replies = 1, 0, 0
        self.__name__ = name

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        """None where the request failed, or the reply gives no verdict."""
        if self._pairs:
            groups = [repr(prompt) for prompt in prompts]
            everyone = gathered_items(groups)
            if len(set(everyone)) == len(everyone) > 0:
                raise ValueError(
                    "no two completions have the same prompt, so there is no pair to judge; "
                    "`strengths` takes groups of your own"
                )
            return self._in_groups(groups, prompts, completions, **columns)
        rollouts = zip(prompts, completions, _by_row(columns, len(prompts)), strict=True)
        return self._mean_values(
            [self._asked(row, prompt=prompt, completion=text) for prompt, text, row in rollouts]
        )

    def strengths(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        groups: Array,
        columns: Mapping[str, Any] | None = None,
    ) -> Strengths:
        """Asks about `judge.pick_pairs` of the groups, and gives `fit.bradley_terry` the verdicts.

        `groups` has an id for each rollout. Within `across` a group may lie on several ranks, and
        each asks about the pairs that show its own rollouts first.
        """
        if not self._pairs:
            raise TypeError("only a Judge with pairs=True compares completions")
        own_groups = groups.tolist() if hasattr(groups, "tolist") else list(groups)
        if not len(prompts) == len(completions) == len(own_groups):
            raise ValueError("prompts, completions and groups must have one item for each rollout")
        ids, texts = gathered_items(own_groups), gathered_items(list(completions))
        start = sum(gathered_items([len(prompts)])[: own_rank()])
        own = slice(start, start + len(prompts))
        ring = pick_pairs(ids)
        after = dict(zip(ring.first, ring.second, strict=True))
        rollouts = zip(prompts, _by_row(columns or {}, len(prompts)), strict=True)
        verdicts = self._mean_values(
            [
                self._asked(row, prompt=prompt, first=texts[first], second=texts[after[first]])
                for first, (prompt, row) in enumerate(rollouts, start)
                if first in after
            ]
        )
        # The ranks' verdicts, end to end, are in the order of the rollouts that come first.
        firsts, shares = sorted(after), in_numpy("verdict", gathered_items(verdicts), "float64")
        with alone():
            found = bradley_terry(firsts, [after[each] for each in firsts], shares.clip(0, 1), ids)
        reward, standard_error, lower, upper = (column[own] for column in found[:4])
        return Strengths(reward, standard_error, lower, upper, found.first_bias)

    def _in_groups(
        self, groups: Array, /, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any
    ) -> list[float | None]:
        """`strengths` as a reward function."""
        found = self.strengths(prompts, completions, groups, columns)
        if "log_metric" in columns:
            columns["log_metric"](f"rewards/{self.__name__}/first_bias", found.first_bias)
        return [None if math.isnan(reward) else reward for reward in found.reward.tolist()]

    def _mean_values(self, questions: Sequence[Any]) -> list[float | None]:
        rows = self.probabilities(questions)
        return [
            float(row @ self._values / row.sum()) if given else None
            for row, given in zip(rows, _have_verdicts(rows), strict=True)
        ]

    def probabilities(self, questions: Sequence[Any]) -> Array:
        """`option_probabilities` for strings or conversations. A row is all 0 where it failed."""
        conversations = [
            [{"role": "user", "content": each}] if isinstance(each, str) else list(each)
            for each in questions
        ]
        tops = self._server._client.each(lambda batch: [self._spellings(batch[0])], conversations)
        rows = np.zeros((len(tops), len(self._options)))
        for row, top in zip(rows, tops, strict=True):
            row[:] = summed(self._options, top or [])
        if self._server._dialect.continuing is None:
            self._drop_cut_short(rows, tops)
        self._check_verdicts(rows, [top for top in tops if top is not None])
        return rows

    def _drop_cut_short(self, rows: Array, tops: Sequence[Top | None]) -> None:
        """A stray word may look like the start of an option, and so its reply is missing.

        If that recurs, and the option never comes whole, it does span tokens. Dropping those
        replies would then drop one verdict only.
        """
        whole, cuts = self._whole | rows.any(axis=0), self._cuts.copy()
        for row, top in zip(rows, tops, strict=True):
            if (cut := cut_short(self._options, top or [], whole)) is not None:
                row[:] = 0
                cuts[cut[1]] += 1
                if cuts[cut[1]] >= 3 or is_option(self._options, cut[0]):
                    raise spans_tokens(*cut)
        self._whole, self._cuts = whole, cuts

    def _check_verdicts(self, rows: Array, replies: Sequence[Top]) -> None:
        if _have_verdicts(rows).any():
            self._patience = self._server._client.patience
            self._silent_calls = self._silent_replies = 0
        elif replies:
            self._silent_calls += 1
            self._silent_replies += len(replies)
            start = max(replies[-1], key=lambda each: each[1], default=("", 0))[0]
            # A sound judge may refuse a rollout that comes alone, but does not open with a tag.
            sure = self._silent_replies >= 2 * self._patience or start.startswith(("<", "["))
            if sure and self._silent_calls >= self._patience:
                raise ServerError(
                    f"no reply gives a verdict: the last begins with {start!r}, and not with one "
                    f"of {self._options}. Ask for one of them alone, and turn reasoning off, as by "
                    "extra_body={'chat_template_kwargs': {'enable_thinking': False}}"
                )

    def _asked(self, columns: dict[str, Any], **shown: Any) -> Any:
        if callable(self._question):
            return self._question(**columns | shown)
        texts = {name: _as_text(given) for name, given in shown.items()}
        try:
            return self._question.format_map(columns | texts)
        except KeyError as missing:
            raise ValueError(
                f"the judge's question names {missing}, which is no column; double a brace that "
                "is text"
            ) from None

    def _spellings(self, messages: list[Any], start: str = "", reached: float = 0.0) -> Top:
        """The likely replies that begin with `start`, whose log-prob is `reached`."""
        dialect, found, ending = self._server._dialect, [], 1.0
        reads_on = dialect.continuing is not None and not self._single_tokens
        for text, logprob in top_of(self._options, dialect.next_token(messages, start)):
            spelled, total = start + text, reached + logprob
            goes_on = bool(text) and bool(begun(self._options, spelled))
            completes = bool(text.strip()) and is_option(self._options, spelled)
            if start and not (goes_on or completes or text[:1].isalnum()):
                continue  # the reply so far is a whole word
            ending -= math.exp(logprob)
            found += (
                self._spellings(messages, spelled, total)
                if reads_on and goes_on and total > _FAINT
                else [(spelled, total)]
            )
        return [*found, (start, reached + math.log(ending))] if start and ending > 0 else found


def _by_row(columns: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    lists = {
        name: values
        for name, values in columns.items()
        if isinstance(values, list) and len(values) == count
    }
    return [{name: values[row] for name, values in lists.items()} for row in range(count)]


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


def _have_verdicts(rows: Array) -> Array:
    # A new context joins no ranks, which may each ask their judge a different number of times.
    return ~np.isnan(Context().run(judge_reply, "choice", option_probabilities=rows).reward)


def _check_for_pairs(question: str | Callable[..., Any], values: Array) -> None:
    if not 0 <= values.min() < values.max() <= 1:
        raise ValueError(
            "for pairs, values must be the first completion's shares of the win, from 0 to 1"
        )
    if isinstance(question, str):
        named = {name for _, name, _, _ in Formatter().parse(question)}
        if not named >= {"first", "second"}:
            raise ValueError("for pairs, the question must show both {first} and {second}")


def _usual_places(options: Sequence[str]) -> Array:
    words = [option.strip().casefold() for option in options]
    if not set(words) <= _PLACES.keys():
        raise ValueError(
            f"the options {options} need values, which for pairs are 1 if the first completion is "
            "better, 0 if the second is, and 0.5 for a tie"
        )
    return np.array([_PLACES[word] for word in words])


def _usual_values(options: Sequence[str]) -> Array:
    words = [option.strip().casefold() for option in options]
    if len(words) == 2:
        for good, bad in (words, words[::-1]):
            if bad in _OPPOSITES.get(good, ()):
                return np.array([float(word == good) for word in words])
    try:
        numbers = np.array([float(word) for word in words])
    except ValueError:
        raise ValueError(
            f"the options {options} need values, since they are neither numbers nor a usual pair "
            "such as Yes and No"
        ) from None
    return (numbers - numbers.min()) / np.ptp(numbers)
