"""Each example that test/pinned/breaks.md lists is broken as it says, and has its upgrade step."""

import re
from pathlib import Path

import pytest
from test_manual import commands, run_python, run_shell

import snippets
from snippets import ROOT, Snippet, breaks, examples, kind_of, pinned, program

COMPILERS = {"plain": "g++", "mpi": "mpicxx", "cuda": "nvcc -x cu"}
CHANGELOG = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def run(example):
    if example.language == "python":
        run_python(example)
    elif example.language == "sh":
        for command, why_not in commands([example]).items():
            if not why_not:
                run_shell(command)
    else:
        Path("example.cpp").write_text(program([example]), encoding="utf-8")
        flags = f"-std=c++20 -Iinclude -I'{ROOT}/test/manual' $(pkg-config --cflags eigen3)"
        run_shell(f"{COMPILERS[kind_of(example)]} {flags} example.cpp && ./a.out")


def check_break(example, failure, step, changelog):
    """The step must stand in the changelog above the release that had the example."""
    release = example.name.partition("/")[0]
    later = changelog.partition(f"\n## {release}\n")[0]
    steps = " ".join(re.findall(r"^### Upgrading$(.*?)(?=^#|\Z)", later, re.MULTILINE | re.DOTALL))
    assert step and step in " ".join(steps.split()), f"no upgrade step says: {step}"
    try:
        run(example)
    except Exception as error:
        assert failure and failure in str(error), f"{example} fails in other words: {error}"
    else:
        raise AssertionError(f"{example} still works")


def test_each_listed_break(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_name = {each.name: each for each in pinned()}
    for name, (failure, step) in breaks().items():
        check_break(by_name[name], failure, step, CHANGELOG)


@pytest.mark.parametrize(
    ("language", "works", "fails"),
    [
        ("python", "x = 1\n# x == 1\n", "x = gone\n# x == 1\n"),
        ("sh", "echo here\n", "echo here\nls gone\n"),
    ],
)
def test_a_break_must_be_true_and_have_its_step(language, works, fails, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = "\n## 2\n### New\n- A gift.\n### Upgrading\n- Use the\n  other."
    log += "\n## 1\n### Upgrading\n- Old.\n"
    broken = Snippet("1/README.md:1", tmp_path, 1, language, fails)
    check_break(broken, "gone", "Use the other", log)
    for example, failure, step, complaint in [
        (broken._replace(code=works), "gone", "Use the other", "still works"),
        (broken, "something else", "Use the other", "fails in other words"),
        (broken, "gone", "A gift", "no upgrade step"),
        (broken, "gone", "Old", "no upgrade step"),
    ]:
        with pytest.raises(AssertionError, match=complaint):
            check_break(example, failure, step, log)


def test_an_old_example_is_run_if_it_differs_and_is_not_listed(tmp_path, monkeypatch):
    today = next(each for each in snippets.snippets() if each.language == "python")
    blocks = {"same": today.code, "other": "1\n", "listed": "2\n"}
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "examples.md").write_text(
        "".join(f"## {name}\n\n```python\n{code}```\n" for name, code in blocks.items())
    )
    (tmp_path / "breaks.md").write_text("| a | b | c |\n|---|---|---|\n| 1/listed | x | y |\n")
    monkeypatch.setattr(snippets, "PINNED", tmp_path)
    assert [each.name for each in examples("python") if each.name.startswith("1/")] == ["1/other"]
