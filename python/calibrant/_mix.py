"""The mix of signals, fitted once or by a label budget as training runs."""

from collections.abc import Collection, Mapping, Sized
from contextlib import suppress
from os import PathLike
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _native
from ._audit import UNKNOWN, Estimate, adopted, flat, group_ids
from ._engine.arrays import Array, Groups, like, place_of
from ._engine.errors import require
from ._engine.ragged import is_nested
from ._engine.ranks import gathered, joined_ranks, jointly, own_rank
from ._engine.result import Result
from ._engine.settings import with_settings
from ._engine.state import Configured, Stateful, bytes_in, rehearsing

#: One value a rollout under each name, in a mapping or a data frame. One array is named "judge".
Signals: TypeAlias = Mapping[str, Array] | Array


def _named(signals: Any) -> dict[str, Array]:
    if isinstance(signals, Mapping):
        return dict(signals)
    # Arrow and Hugging Face have `column_names`, and pandas and Polars `columns`.
    names = getattr(signals, "column_names", getattr(signals, "columns", None))
    if names is None and (is_nested(signals) or getattr(signals, "ndim", 1) > 1):
        raise ValueError("several signals need names; give a dictionary or a data frame")
    return {"judge": signals} if names is None else {name: signals[name] for name in names}


class _Batch:
    """The signals and groups of all ranks, and where this rank's rollouts lie among them."""

    def __init__(self, signals: Signals, groups: Groups) -> None:
        named = _named(signals)
        if not named or not all(isinstance(name, str) for name in named):
            raise ValueError("signals must hold at least one array, and each under a string")
        own = {name: flat(f"the signal {name!r}", values) for name, values in named.items()}
        first, self.count = next(iter(own)), len(next(iter(own.values())))
        for name, values in own.items():
            self.check(f"the signal {name!r}", values, like=repr(first))
        parts = gathered(own)
        if any(part.keys() != own.keys() for part in parts):
            raise ValueError("the ranks' signals differ in their names")
        start = sum(len(part[first]) for part in parts[: own_rank()])
        self.own = slice(start, start + self.count)
        self.signals = [(name, np.concatenate([each[name] for each in parts])) for name in parts[0]]
        if isinstance(groups, Sized):
            self.check("groups", groups)
        self.groups: Any = None if groups is None else group_ids(groups, len(self.signals[0][1]))
        #: Results are arrays of its kind.
        self.model = next(
            (each for each in named.values() if not isinstance(each, list | tuple)), None
        )

    def check(self, name: str, values: Array, like: str = "each signal") -> None:
        if len(values) != self.count:
            raise ValueError(f"{name} has {len(values)} rollouts, but {like} has {self.count}")

    def labels(self, given: Array) -> Any:
        self.check("label", own := flat("label", given))
        return np.concatenate(gathered(own))

    def result(self, rewards: Any, **shares: Any) -> Result:
        """Each diagnostic is the share of its flags that are set."""
        shares["missing_rewards"] = np.isnan(rewards)
        return Result(
            {name: float(flags.mean()) if len(flags) else np.nan for name, flags in shares.items()},
            {name: float(len(flags)) for name, flags in shares.items()},
            reward=like(self.model, rewards[self.own]),
        )


def _names(covariates: Collection[str]) -> list[str]:
    names = [covariates] if isinstance(covariates, str) else covariates
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"covariates is {covariates!r}; expected a list of signals' names")
    return sorted(names)


def _weights(mix: Any) -> dict[str, float]:
    """0 while the labels cannot tell."""
    return {name: float(np.nan_to_num(weight.estimate)) for name, weight, *_ in mix.report()}


class SignalReport(NamedTuple):
    """What a mix found out about one signal."""

    #: How far the reward rises, on average, with one std of the signal within a group.
    weight: Estimate
    #: The correlation of the label with the signal's distance from its group's mean.
    worth: Estimate
    #: For a signal of 0 or 1 and labels of two values: the share of wrong rollouts that it passes.
    false_passes: Estimate
    #: And the share of right ones that it fails.
    false_failures: Estimate


class Mix(Stateful):
    """Learns from a few true rewards how much each signal is worth. Print it to see that.

    Signals are on any scale, and NaN where a source failed. Labels are NaN where there is none.
    Give the signals of the labelled rollouts' whole groups. `covariates` names the signals that are
    no rewards, such as a length. In a pipeline, the mix is a source that reads `signals`.
    """

    _kind = _native.Mix
    _missing: Mapping[str, tuple[str, ...]] = MappingProxyType({})

    @jointly
    def __init__(
        self, signals: Signals, labels: Array, groups: Groups, *, covariates: Collection[str] = ()
    ) -> None:
        require(groups=groups)
        batch = _Batch(signals, groups)
        self._native = self._kind.fit(
            batch.signals, batch.labels(labels), batch.groups, _names(covariates)
        )

    @classmethod
    def from_state_dict(cls, state: Mapping[str, bytes]) -> "Mix":
        """The mix that `state_dict` saved."""
        made = cls._of(None)
        made.load_state_dict(state)
        return made

    def state_dict(self) -> dict[str, bytes]:
        """What a checkpoint must hold."""
        pairs = [(name, text) for name, texts in self._missing.items() for text in texts]
        return {"state": self._native.save_with(pairs)}

    def load_state_dict(self, state: Mapping[str, bytes]) -> None:
        """Raises ValueError, and changes nothing, if the state is damaged or of another kind."""
        self._native, pairs = self._kind.load_with(bytes_in(state))
        self._missing = {
            name: tuple(text for signal, text in pairs if signal == name) for name in dict(pairs)
        }

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Mix":
        """The mix in a file of `save`, or of `calibrant audit --save-mix`."""
        return cls.from_state_dict({"state": Path(path).read_bytes()})

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a file for `load`, the trainers and the command."""
        Path(path).write_bytes(self.state_dict()["state"])

    @property
    def missing(self) -> Mapping[str, tuple[str, ...]]:
        """By signal, the scores that mean that it failed, as texts. A prediction takes them as NaN.

        An audit saves its `--missing` here. To name your own, fit with NaN in their place, and then
        set this, as to {"judge": [-1]}. Python alone opens the state of a mix that has any.
        """
        return MappingProxyType(self._missing)

    @missing.setter
    def missing(self, scores: Mapping[str, Collection[float | str]]) -> None:
        for name, own in scores.items():
            if name not in self.names or isinstance(own, str) or not isinstance(own, Collection):
                raise ValueError(
                    f"missing has {name!r}: {own!r}; expected a list of scores under any of "
                    f"{', '.join(self.names)}"
                )
        self._missing = {name: tuple(map(str, own)) for name, own in scores.items() if len(own)}

    def predictions(self, signals: Signals, groups: Groups) -> Array:
        """The rewards, on the labels' scale. They are NaN where only covariates are there."""
        return self(signals, groups).reward

    @jointly
    def __call__(self, signals: Signals, groups: Groups) -> Result:
        """`predictions`, as the `reward` of a result."""
        require(groups=groups)
        batch = _Batch(signals, groups)
        scores = [(name, self._without_failures(name, own)) for name, own in batch.signals]
        return batch.result(self._native.predictions(scores, batch.groups))

    def _without_failures(self, name: str, scores: Any) -> Any:
        failures = []
        for text in self._missing.get(name, ()):
            with suppress(ValueError):  # a text such as ERROR can come only from a file
                failures.append(float(text))
        if not failures:
            return scores
        # A trainer keeps its rewards in float32, which rounds a score such as -0.1.
        with np.errstate(over="ignore"):
            rounded = np.array(failures, np.float32)
        return np.where(np.isin(scores, [*failures, *rounded]), np.nan, scores)

    @property
    def names(self) -> tuple[str, ...]:
        """The signals' names."""
        return tuple(self.report)

    @property
    def weights(self) -> dict[str, float]:
        """Each signal's `weight` in the report."""
        return _weights(self._native)

    @property
    def report(self) -> dict[str, SignalReport]:
        """By the signals' names. The mix of a budget knows only the weights."""
        return {name: SignalReport(*adopted(found)) for name, *found in self._native.report()}

    @property
    def worth(self) -> Estimate:
        """As a signal's, for the mix on groups that it was not fitted on."""
        return adopted(self._native.worth())

    def __repr__(self) -> str:
        def column(title: str, found: list[Estimate]) -> list[str]:
            largest = max(abs(number) for each in found if each.known for number in each)
            form = ".3f" if largest == 0 or 0.001 <= largest < 1000 else ".2e"
            cells = [
                "{0:{3}} [{1:{3}}, {2:{3}}]".format(*each, form) * each.known for each in found
            ]
            return [each.rjust(max(map(len, [title, *cells]))) for each in (title, *cells)]

        rows = self.report
        if self.worth.known:
            rows["the mix, out of fold"] = SignalReport(UNKNOWN, self.worth, UNKNOWN, UNKNOWN)
        width = max(map(len, ["signal", *rows]))
        columns = [[name.ljust(width) for name in ("signal", *rows)]]
        for title, *found in zip(SignalReport._fields, *rows.values(), strict=True):
            if any(each.known for each in found):
                columns.append(column(title.replace("_", " "), found))
        lines = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
        return "\n".join([f"A mix from {self._native.labels()} labels, with 95% intervals", *lines])


class Budget(Configured):
    """Learns a `fit.Mix` as training runs. At each step `pick`, get those labels, and `correct`.

    `signals` are as for a mix, or one array of scores. With `unbiased`, a reward's mean
    over the draw is exactly its label, but it is much noisier. A budget whose guesses fail turns so
    for good. In a pipeline, the budget itself is the stage that corrects the reward so far by the
    column `label`.
    """

    _kind = _native.Budget
    #: As a stage, what it does to the rewards.
    _effects = frozenset({"right_on_average", "nonlinear"})
    #: Each rollout's guess at the last `pick`, from the labels of earlier steps.
    guess: Array = None

    @with_settings
    def __init__(
        self,
        *,
        share: float = 0.25,
        seed: int = 0,
        fade: float = 0.95,
        unbiased: bool = False,
        covariates: Collection[str] = (),
    ) -> None:
        self._native = self._kind.start(share, seed, fade, unbiased, _names(covariates))
        #: Each rollout's chance at the last `pick`. An audit of these labels needs it.
        self.chance: Array = None

    @jointly
    def pick(self, signals: Signals, groups: Groups = None) -> Array:
        """A boolean a rollout. One with no signal is never asked for. A second call draws anew."""
        batch = _Batch(signals, groups)
        if len(set(gathered(self._native.save()) if joined_ranks.get() else ())) > 1:
            raise ValueError(
                "the ranks' budgets differ; give all the same settings, seed and state"
            )
        self._native = self._native.picked(batch.signals, batch.groups)
        asked, chance, guess = (each[batch.own] for each in self._native.last_pick())
        place = place_of([batch.model])
        self.chance = place.convert("chance", chance, "float64")
        self.guess = like(batch.model, guess)
        return place.convert("asked", asked, "bool")

    @jointly
    def correct(self, signals: Signals, labels: Array, groups: Groups = None) -> Result:
        """The guesses as a `reward`, corrected by the labels. It learns from those afterwards.

        Labels are NaN where they were not asked for. If clearly over one in twenty of those asked
        for are NaN, it raises ValueError and learns nothing.
        """
        batch = _Batch(signals, groups)
        if rehearsing.get():  # whose zeros are not what the last pick saw
            return batch.result(np.zeros(batch.count))
        given, asked = batch.labels(labels), self._native.last_pick()[0] != 0
        self._native, rewards = self._native.corrected(batch.signals, given, batch.groups)
        return batch.result(
            rewards, labelled_rollouts=~np.isnan(given), unanswered_labels=np.isnan(given[asked])
        )

    def __call__(self, reward: Array, label: Array) -> Result:
        """`correct`, as the stage of a pipeline."""
        return self.correct(reward, label)

    @property
    def strength(self) -> float:
        """How much of the unbiased correction the next `correct` makes, from 0 to 1."""
        return self._native.strength()

    @property
    def weights(self) -> dict[str, float]:
        """Those of the mix so far."""
        return _weights(self._native.mix())

    @property
    def mix(self) -> Mix:
        """A copy of the mix so far. Raises ValueError while it has too few labels."""
        if (count := (mix := self._native.mix()).labels()) < (least := _native.Mix.least_labels):
            raise ValueError(f"a mix needs at least {least} labels, but the budget has {count}")
        return Mix._of(mix)

    def load_state_dict(self, state: Mapping[str, bytes]) -> None:
        """The state brings its own settings and seed.

        If it was saved between `pick` and `correct`, `chance` and `guess` are that pick's, for all
        ranks.
        """
        super().load_state_dict(state)
        _, chance, guess = self._native.last_pick()
        self.chance, self.guess = (chance, guess) if len(chance) else (None, None)

    def _check_loaded(self, loaded: Any) -> None:
        super()._check_loaded(loaded)
        chosen = zip(
            ("unbiased", "covariates"), self._native.choices(), loaded.choices(), strict=True
        )
        for name, own, saved in chosen:
            if own and own != saved:
                raise ValueError(f"this Budget has {name}={own}, but the saved one has {saved}")
