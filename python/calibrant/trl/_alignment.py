"""Takes a teacher's scores to the student's tokens, by their text. The method is ours."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any

import numpy as np
from tokenizers.decoders import DecodeStream


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Of their common start."""
    return sum(1 for _ in takewhile(bool, map(operator.eq, one, other)))


def pieces(tokenizer: Any, context: Sequence[int], tokens: Sequence[int]) -> list[str]:
    """The text that each token adds. A character of several tokens comes with its last."""
    stream = DecodeStream(skip_special_tokens=False)
    lead = context[-8:]  # without which a leading space may be dropped
    return [stream.step(tokenizer.backend_tokenizer, token) or "" for token in (*lead, *tokens)][
        len(lead) :
    ]


def common_spans(own: Sequence[str], other: Sequence[str]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of tokens that spell the same text, as far as the two texts agree."""
    agreed = shared_length("".join(own), "".join(other))
    ends = [
        {
            end: count
            for count, (end, piece) in enumerate(
                zip(accumulate(map(len, side)), side, strict=True), 1
            )
            if piece
        }
        for side in (own, other)
    ]
    starts = (0, 0)
    for end in sorted(end for end in ends[0].keys() & ends[1].keys() if end <= agreed):
        stops = ends[0][end], ends[1][end]
        yield slice(starts[0], stops[0]), slice(starts[1], stops[1])
        starts = stops


@dataclass(frozen=True)
class Retold:
    """A completion in the teacher's tokens."""

    tokens: list[int]
    #: Of the student's tokens, and of these.
    spans: list[tuple[slice, slice]]

    @staticmethod
    def of(
        student: Any,
        prompt: list[int],
        completion: list[int],
        teacher: Any,
        context: list[int],
        end: int | None,
    ) -> "Retold":
        """`end` is the teacher's token for the completion's last, if that is an end token."""
        body = completion if end is None else completion[:-1]
        own = pieces(student, prompt, body)
        lead = teacher.decode(context[-8:])
        before, whole = (
            teacher.encode(text, add_special_tokens=False) for text in (lead, lead + "".join(own))
        )
        joins = whole[: len(before)] == before
        tokens = (
            whole[len(before) :]
            if joins
            else teacher.encode("".join(own), add_special_tokens=False)
        )
        specials = set(student.all_special_ids)
        spans = [
            (ours, theirs)
            for ours, theirs in common_spans(own, pieces(teacher, context, tokens))
            if "\ufffd" not in "".join(own[ours]) and specials.isdisjoint(body[ours])
        ]
        if end is None:
            return Retold(tokens, spans)
        return Retold(
            [*tokens, end],
            [*spans, (slice(len(body), len(body) + 1), slice(len(tokens), len(tokens) + 1))],
        )

    def shared_out(self, student_logprobs: Any, logprobs: Any, entropy: Any) -> Any:
        """The teacher's log-probs and entropies by the student's tokens, and NaN outside the spans.

        A span's log-prob goes to its tokens in proportion to the student's own, so none is above 0.
        """
        shared = np.full((2, len(student_logprobs)), np.nan)
        for ours, theirs in self.spans:
            surprise = np.maximum(-student_logprobs[ours], 1e-12)
            shared[0, ours] = logprobs[theirs].sum() * surprise / surprise.sum()
            shared[1, ours] = entropy[theirs].mean()
        return shared
