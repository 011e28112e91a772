"""`calibrant advantages`: a file of rollouts in, and one JSON object for each out."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import orjson

from .files.fields import is_missing
from .files.output import locked, replacing
from .files.reader import Reader, parse_mapping
from .job import Answer, Job, Recipe, Setting
from .mixed import saved_mix
from .recipes import RECIPES
from .rollouts import Rollouts
from .signals import SOURCES, as_rollouts, with_signals
from .terminal import Once, Parser, printable, write_results

_FILE_FLAGS = {
    "--mix": "a saved mix of the lines' signals, as the reward of grpo, dr_grpo or rloo",
    "--calibration": "labelled rollouts, for the range recipe",
    "--target": "states of separate rollouts of the current policy, for the range recipe",
    "--state": "carries a filter or a fitted calibrator to the next call",
    "--student-logits": "safetensors: a logits tensor of [all tokens, vocabulary], in line order",
    "--teacher-logits": "the same for the teacher",
}
#: The output repeats them, so that it can be joined back to its rows.
_IDS = ("group", "step", "episode", "id")
_FLAG_WORDS = {"false": False, "true": True, "0": False, "1": True}


def _help() -> Iterator[str]:
    yield "Every row has a group: a string or an integer. A reward that is null, NaN or absent is"
    yield "missing. The rows of a group that share an episode count as one rollout.\n\nrecipes:"
    for name, recipe in RECIPES.items():
        yield f"  {name}: {recipe.summary}"
        yield f"    reads  {', '.join(recipe.reads)}\n    writes {', '.join(recipe.writes)}"
        for key, (default, meaning, choices) in recipe.settings.items():
            listed = f" ({', '.join(choices)})" * bool(choices)
            yield f"    --set  {key}={str(default).lower()}  {meaning}{listed}"


def _parser() -> Parser:
    parser = Parser(
        prog="calibrant advantages",
        description="Computes advantages, and writes one JSON object a rollout.",
        epilog="\n".join(_help()),
    )
    parser.add_input()
    parser.add_argument(
        "--recipe", required=True, action=Once, metavar="NAME", help="one of those below"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="changes a setting"
    )
    for flag, meaning in _FILE_FLAGS.items():
        parser.add_argument(flag, dest=flag, action=Once, metavar="FILE", help=meaning)
    return parser


def _value(setting: Setting, text: str) -> Any:
    words: Mapping[str, Any] = {each: each for each in setting.choices}
    if words := _FLAG_WORDS if isinstance(setting.default, bool) else words:
        if text.lower() not in words:
            raise ValueError(f"expected one of {', '.join(words)}")
        return words[text.lower()]
    try:
        number = float(text)
    except ValueError:
        raise ValueError("the value is not a number") from None
    if not isinstance(setting.default, int):
        return number
    if not (0 <= number < 2**53 and number.is_integer()):
        raise ValueError("expected a whole number, 0 or above")
    return int(number)


def _settings(recipe: Recipe, assignments: Sequence[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        try:
            if not equals:
                raise ValueError("expected KEY=VALUE")
            if key not in recipe.settings:
                names = ", ".join(recipe.settings) or "none"
                raise ValueError(f"the recipe has no such setting; it has {names}")
            if key in given:
                raise ValueError(f"{key} is given twice")
            given[key] = _value(recipe.settings[key], text)
        except ValueError as fault:
            raise ValueError(f"--set {assignment}: {fault}") from None
    return given


def _as_given(ids: list[Any]) -> list[Any]:
    """orjson refuses an integer beyond 64 bits, and text that is not Unicode."""
    if not set(map(type, ids)) <= {int, str}:
        ids = [each if isinstance(each, int | float | str) else None for each in ids]
    try:
        orjson.dumps(ids)
    except TypeError:
        return [None if is_missing(each) else orjson.Fragment(json.dumps(each)) for each in ids]
    return ids


def _write(ids: Mapping[str, list[Any]], names: Sequence[str], answer: Answer) -> None:
    """orjson writes each float in the fewest digits that read back exactly, and NaN as null."""
    columns = [getattr(answer.result, name.replace("advantage", "advantages")) for name in names]
    if answer.offsets is None:
        columns = [each.tolist() for each in columns]
    else:
        values = columns[0]
        columns = [(values[start:stop] for start, stop in pairwise(answer.offsets.tolist()))]
    options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    keys = [*ids, *names]
    write_results(
        orjson.dumps(dict(zip(keys, row, strict=True)), option=options)
        for row in zip(*map(_as_given, ids.values()), *columns, strict=True)
    )


def run(words: Sequence[str]) -> None:
    given = _parser().parse_intermixed_args(words)
    if (recipe := RECIPES.get(given.recipe)) is None:
        names = ", ".join(RECIPES)
        raise ValueError(f"there is no recipe named {given.recipe}; the recipes are {names}")
    paths = {flag: path for flag in _FILE_FLAGS if (path := vars(given)[flag]) is not None}
    for flag in paths:
        if flag not in recipe.flags:
            raise ValueError(f"the recipe {given.recipe} does not take {flag}")
    mix, failures = saved_mix(paths["--mix"]) if "--mix" in paths else (None, [])
    reads = recipe.reads if mix is None else (*mix.names, "label")
    fields = list(dict.fromkeys(["group", *reads, "episode", "id"]))
    wanted = fields if mix is None else [*fields, *SOURCES]
    mapping, settings = parse_mapping(given.field, [*wanted, "step"]), _settings(recipe, given.set)
    if ignores_step := mapping.get("step") == "none":
        del mapping["step"]
    wanted = [*wanted, *mapping.keys() & {"step"}]
    notes: list[str] = []
    ids: dict[str, list[Any]] = {}

    def read(*files: str, strict: bool = False) -> Rollouts:
        reader = Reader(files, wanted, mapping, strict=strict, missing=given.missing + failures)
        rollouts, numbers = Rollouts([*fields, "step", "label"]), list[int]()
        for rows in reader if mix is None else as_rollouts(reader):
            rollouts.add(rows if mix is None else with_signals(rows, mix.names))
            numbers += rows.numbers
        if not ids:  # the input is read before any further file
            ids["row"] = numbers
            ids.update({name: rollouts.columns[name] for name in _IDS if rollouts.has(name)})
        notes.extend(reader.notes)
        # A known writer's groups are parted by their steps already.
        if ignores_step or (
            reader.source_of("group") != "group" and not {"group", "step"} & {*mapping}
        ):
            del rollouts.columns["step"]
        # A dataset's `label` may be its right answer, so only one that is named overrules a mix.
        has_source = "reward" in mapping or reader.source_of("reward") != "reward"
        if "label" not in mapping and (mix is not None or has_source):
            del rollouts.columns["label"]
        return rollouts

    job = Job(read(*given.files, strict=True), recipe.settings, settings, paths, read, notes, mix)
    state = paths.get("--state")
    # The lock comes after the input, so that a run which feeds this one can finish.
    with locked(state) if state else nullcontext():
        with job.rollouts.located():
            answer = recipe.compute(job)
        # A state that cannot be written stops the results, and results that cannot stop the state.
        with replacing(state, answer.state) if state else nullcontext():
            _write(ids, recipe.writes, answer)
    print(f"{given.recipe}: {len(job.rollouts)} rollouts", file=sys.stderr)
    for name, value in answer.result.diagnostics.items():
        if answer.result.counts[name] > 0:
            print(f"  {name} {value:g}", file=sys.stderr)
    for note in notes:
        print(f"  note: {printable(note)}", file=sys.stderr)
