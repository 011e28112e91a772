"""Shows each turn of an episode to a function, as if it were a rollout of its own."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from ._calling import Rollouts
from ._step import Step

#: What a function of turns gets beside a reward function's arguments.
TURN_ARGUMENTS = ("turn_text", "turn_index", "turn_count")


class _Turn(NamedTuple):
    row: int
    place: int
    #: All that came before it.
    prompt: Any
    #: What the policy wrote, and what answered that.
    completion: Any
    #: The tokens and the text of what the policy wrote.
    ids: list[int]
    text: str


def _turns_of(step: Step, row: int, begins: list[int], ends: list[int]) -> list[_Turn]:
    prompt, messages, ids = step.prompts[row], step.completions[row], step.completion_ids[row]

    def text(begin: int, end: int) -> str:
        return step.trainer._tokenizer.decode(ids[begin:end], skip_special_tokens=True)

    if not begins:
        return []
    cuts = [*begins, len(ids)]
    parts: list[Any]
    if isinstance(messages, str):
        before, parts = prompt + text(0, begins[0]), [text(*pair) for pair in pairwise(cuts)]
    elif len(starts := _assistants(messages)) == len(begins):
        before = prompt + messages[: starts[0]]
        parts = [messages[begin:end] for begin, end in pairwise([*starts, len(messages)])]
    else:  # TRL decodes all that a `rollout_func` gave as one message

        def said(role: str, begin: int, end: int) -> list[dict[str, str]]:
            return [{"role": role, "content": text(begin, end)}] if begin < end else []

        before = prompt + said("tool", 0, begins[0])
        parts = [
            said("assistant", begin, end) + said("tool", end, following)
            for begin, end, following in zip(begins, ends, cuts[1:], strict=True)
        ]
    turns = []
    for place, (part, begin, end) in enumerate(zip(parts, begins, ends, strict=True)):
        turns.append(_Turn(row, place, before, part, ids[begin:end], text(begin, end)))
        before = before + part
    return turns


def _assistants(messages: list[dict[str, Any]]) -> list[int]:
    return [place for place, each in enumerate(messages) if each.get("role") == "assistant"]


def turn_scores(
    step: Step, functions: Mapping[str, Callable[..., Any]], bounds: Mapping[str, list[list[int]]]
) -> dict[str, list[list[Any]]]:
    """Each function's answers, as one list for each episode."""
    trainer, begins, ends = step.trainer, bounds["turn_begin"], bounds["turn_end"]
    turns = [
        turn for row in range(len(begins)) for turn in _turns_of(step, row, begins[row], ends[row])
    ]
    rollouts = Rollouts(
        [step.examples[turn.row] for turn in turns],
        [turn.prompt for turn in turns],
        [turn.completion for turn in turns],
        [turn.ids for turn in turns],
    )
    more = {
        "turn_text": [turn.text for turn in turns],
        "turn_index": [turn.place for turn in turns],
        "turn_count": [len(begins[turn.row]) for turn in turns],
        "log_metric": trainer._log_metric,
    }
    if trainer.environments is not None:
        more["environments"] = [trainer.environments[turn.row] for turn in turns]
    scores = {}
    for name, function in functions.items():
        loop = getattr(trainer, "async_loop", None)
        answers = rollouts.ask(function, trainer.state, loop, **more)
        if any(isinstance(each, list | tuple) for each in answers):
            raise TypeError(
                f"the function for {name} gave lists; each of its `completions` is one turn, and "
                "gets one number"
            )
        step._log(f"columns/{name}", [float(each) for each in answers if each is not None])
        in_order = iter(answers)
        scores[name] = [[next(in_order) for _ in row] for row in begins]
    return scores


def for_each_turn(lists: list[Any], begins: list[list[int]]) -> list[Any]:
    """Takes a list for each episode, or None where that failed. A masked episode has no turns."""
    return [
        [None] * len(turns) if listed is None or not turns else listed
        for listed, turns in zip(lists, begins, strict=True)
    ]
