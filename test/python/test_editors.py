"""Editors and type checkers see every public name, with its parameters and their meanings."""

import dataclasses
import inspect
import re
from pathlib import Path

import jedi
import mypy.api
import pytest
import signatures

import calibrant
from calibrant._engine.stages import CLASS_OF, NativeStage

SOURCE = Path(calibrant.__file__).parents[1]
MODULES = [each for _, each in inspect.getmembers(calibrant, inspect.ismodule)]
PUBLIC = [each for each in MODULES if each.__name__.removeprefix("calibrant.") in calibrant.__all__]
STAGES = [each for each in NativeStage.__subclasses__() if each.__module__.startswith("calibrant")]


def script(line):
    project = jedi.Project(SOURCE, sys_path=[str(SOURCE)])
    return jedi.Script(
        f"import calibrant\n{line}", project=project, environment=jedi.InterpreterEnvironment()
    )


@pytest.mark.parametrize("module", signatures.MODULES)
def test_the_stubs_are_current(module):
    written = signatures.path_of(module).read_text("utf-8")
    assert written == signatures.stub_of(module), "run test/python/signatures.py"


@pytest.mark.parametrize("module", [calibrant, *PUBLIC], ids=lambda module: module.__name__)
def test_jedi_completes_every_public_name(module):
    names = {name for name in vars(module) if not name.startswith("_")}
    assert names <= {each.name for each in script(f"{module.__name__}.").complete()}


@pytest.mark.parametrize("name", ["grpo", "Grpo"])
def test_jedi_shows_the_settings(name):
    (shown,) = script(f"calibrant.advantage.{name}(").get_signatures()
    assert [each.name for each in shown.params][-2:] == ["epsilon", "keep_lone_reward"]
    assert "`keep_lone_reward`" in shown.docstring()


def test_mypy_catches_a_misspelt_name_or_setting(tmp_path, monkeypatch):
    sound = [
        "advantage.grpo([1, 0], 2, epsilon=0.1).advantages",
        "advantage.gae([[1]], [[0]], lam=[0.5], time_major=True)",
        "pipeline(reward.JudgeReply('score', highest=5), advantage.Grpo(epsilon=0.1))",
    ]
    wrong = [
        "advantage.gpro([1, 0], 2)",
        "advantage.Gpro()",
        "advantage.grpo([1, 0], 2, epsilom=0.1)",
        "advantage.Grpo(epsilom=0.1)",
        "advantage.Rloo(epsilon=0.1)",
        "advantage.max_rl([1, 0])",
        "advantage.grpo([1, 0], 2).advantage",
        "reward.JudgeReply('scores')",
    ]
    lines = ["from calibrant import advantage, pipeline, reward", *sound, *wrong]
    monkeypatch.chdir(tmp_path)
    Path("use.py").write_text("\n".join(lines))
    Path("calibrant").symlink_to(SOURCE / "calibrant")
    # Only the package's own types matter, and the others take a minute to read.
    flags = ["--follow-imports=silent", "--no-site-packages", "--no-implicit-reexport"]
    report = mypy.api.run([*flags, "use.py"])[0]
    faulty = {int(number) for number in re.findall(r"use\.py:(\d+): error", report)}
    assert [lines[number - 1] for number in sorted(faulty)] == wrong, report


def test_every_parameter_is_documented():
    described = {function: inspect.signature(function).parameters for function in CLASS_OF}
    described |= {stage: [each.name for each in dataclasses.fields(stage)] for stage in STAGES}
    assert [
        (each.__name__, name)
        for each, names in described.items()
        for name in names
        if f"`{name}`" not in each.__doc__
    ] == []


def test_the_version_is_that_of_the_headers():
    header = Path(__file__).parents[2] / "include/calibrant/version.hpp"
    numbers = re.findall(r"#define CALIBRANT_VERSION_\w+ (\d+)", header.read_text("utf-8"))
    assert calibrant.__version__ == ".".join(numbers)
