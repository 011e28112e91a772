# Written by test/python/signatures.py from the stages' classes. Do not edit it.
import collections.abc
import math
from typing import Any, Literal

import calibrant

def outcome(reward: Any, *, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """The verifier's `reward`. Only a sum with intervals needs its range, `lowest` to `highest`. `reward` has one reward a rollout, and NaN or None where it is missing."""

def judged(judge: Any) -> calibrant.Result:
    """The probability that a `judge` gives."""

def prediction(prediction: Any) -> calibrant.Result:
    """A scorer's `prediction`."""

def given_tokens(token_rewards: Any, *, mask: Any = None, offsets: Any = None, masked_is_padding: bool = False) -> calibrant.Result:
    """The batch's `token_rewards`. `token_rewards` has one reward a token. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. With `masked_is_padding`, a reward or a flag under the mask is no error."""

def given_turns(turn_rewards: Any, *, turn_mask: Any = None, turn_offsets: Any = None, masked_is_padding: bool = False) -> calibrant.Result:
    """The batch's `turn_rewards`. `turn_rewards` has one reward a turn. `turn_mask` and `turn_offsets` lay out turns as `mask` and `offsets` do tokens. Lists of turns may differ in length, and a result by turn is then such a list too. With `masked_is_padding`, a reward or a flag under the mask is no error."""

def teacher_logprob(logprobs: Any, teacher_logprobs: Any, *, mask: Any = None, offsets: Any = None, clip: float = 5.0, student_temperature: float = 0.0, teacher_temperature: float = 0.0, allow_different_temperatures: bool = False) -> calibrant.Result:
    """`teacher_logprobs` minus the student's `logprobs`, up to a size of `clip`. `student_temperature` and `teacher_temperature` are 0 if undeclared. Declared ones must agree, unless `allow_different_temperatures` is set. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0."""

def kl_penalty(logprobs: Any, ref_policy_logprobs: Any, *, mask: Any = None, offsets: Any = None, weight: float = 0.05, continuous_actions: bool = False) -> calibrant.Result:
    """-`weight` (`logprobs` - `ref_policy_logprobs`) on each token. A log-prob above 0 is an error, unless it is the density of `continuous_actions`. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0."""

def reference_probability(reference_logprobs: Any, baseline_logprobs: Any, *, format_ok: Any = None, reference_mask: Any = None, reference_offsets: Any = None, pooling: Literal['mean', 'geometric_mean', 'product'] = 'mean', subtract_baseline: bool = True, format_weight: float = 0.1) -> calibrant.Result:
    """How much a rollout's reasoning raises the probability of the reference answer. `pooling` makes one probability of `reference_logprobs`. With `subtract_baseline`, that of `baseline_logprobs` is taken off. Any `format_ok` makes up `format_weight` of the reward. `reference_mask` and `reference_offsets` lay out the reference's tokens."""

def judge_interval(lower: Any, upper: Any, *, label: Any = None, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """A judge's own bounds, on the range from `lowest` to `highest`. A label replaces them. `lower` and `upper` bound each reward, on the range from `lowest` to `highest`. `label` is a rollout's true reward, and NaN where it has none."""

def judge_reply(question: Literal['yes_no', 'score', 'choice'] = 'yes_no', *, option_logits: Any = None, option_probabilities: Any = None, temperature: float = 1.0, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """A judge's answer to a `question`, with its `confidence`. Give either `option_logits`, which are divided by `temperature`, or `option_probabilities`, as [rollouts, options]. For yes_no, yes is the first. A score runs from `lowest` to `highest`."""

def partial_score(option_probabilities: Any, *, label: Any = None, lowest: float = 0.0, highest: float = 1.0) -> calibrant.Result:
    """Bounds on a score from `lowest` to `highest`. The formula is ours. The mass that the `option_probabilities` leave uncovered may lie at any level. `label` is a rollout's true reward, and NaN where it has none."""

def additive(reward: Any, judge: Any, *, judge_weight: float = 0.2) -> calibrant.Result:
    """The verifier's reward, plus `judge_weight` times the probability that a `judge` gives. `reward` has one reward a rollout, and NaN or None where it is missing."""

def gated(reward: Any, genuine: Any) -> calibrant.Result:
    """The verifier's reward, gated by `genuine`, the probability that it was earned honestly. `reward` has one reward a rollout, and NaN or None where it is missing."""

def rubric(reward: Any = None, scores: Any = None, weights: collections.abc.Sequence[Any] = (), *, genuine: Any = None, process: Any = None, score_confidences: Any = None, score_weights: Any = None, verifier_weight: float = 1.0, base: float = 0.2, scale: float = 0.5, floor: float = 0.05) -> calibrant.Result:
    """`weights` times `scores`, plus `verifier_weight` times any reward, under the judge's gate. Scores are [rollouts, criteria], and any `score_confidences` scale their weights. Where rubrics differ, `score_weights` has each rollout's, and these lists may differ in length. The function also takes those as `weights`. The gate is `genuine` (`base` + (1 - `base`) `process`) / `scale`, within `floor` and 1, and either column is 1 if it is left out. `reward` has one reward a rollout, and NaN or None where it is missing."""

def scorer(state: Any, model: calibrant.fit.LinearModel) -> calibrant.Result:
    """The value that a fitted `model` gives each row of `state`, computed on its device."""

def window_progress(progress: Any, healthy: Any, mask: Any = None, *, turn_begin: Any, turn_end: Any, offsets: Any = None, turn_mask: Any = None, turn_offsets: Any = None) -> calibrant.Result:
    """Gives each step its window's `progress` times P(`healthy`). See `judge.cut_windows`. Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask` is 0. `turn_mask` and `turn_offsets` lay out turns as `mask` and `offsets` do tokens. Lists of turns may differ in length, and a result by turn is then such a list too. A turn runs from the token `turn_begin` of its row to just before `turn_end`."""
