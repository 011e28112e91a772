"""The Python and shell snippets of today's manual and of each release's, and the manual's links.

The C++ snippets are built by CMake.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from snippets import PAGES, ROOT, examples, snippets, with_checks

#: The starts of the commands that are not run here, and why.
NOT_RUN = {
    "./run test": "it runs this file",
    "./run docs": "CI runs it as a step of its own",
    "./run bench": "it takes minutes, and needs a quiet machine",
    "./run experiments": "test_experiments.py and test_sweep.py run its parts",
    "pip install": "./run test all has just done it",
    "cmake -S . -B build/install": "test/package/check.sh runs it",
    "cmake --install": "test/package/check.sh runs it",
    "cmake -DPORTS": "test/package/check.sh runs it",
    "conan create": "test/package/check.sh runs it",
    "vcpkg install": "test/package/check.sh runs it",
    "python examples/sample_rollouts.py": "test_real_logits.py runs it on fewer prompts",
    "./run advantages --recipe trac --student-logits": "test_real_logits.py runs it",
    "python examples/write_gguf.py": "test_llama_server.py runs it",
    "llama-server": "test_llama_server.py runs it",
    "python examples/word_problems.py": "test_llama_server.py and test_trl_shadow.py run it",
    "python examples/two_adapters.py": "test_adapter_examples.py runs it on a tiny model",
    "python examples/forked_tree.py": "test_adapter_examples.py runs it on tiny models",
    "calibrant audit watched/": "test_trl_shadow.py runs it",
    "python -m verl": "a verl job needs GPUs",
}


def commands(chosen):
    """Each block's lines as one script, but for those that have a reason not to be run."""
    found = {}
    for each in chosen:
        lines = {
            line: next((why for start, why in NOT_RUN.items() if line.startswith(start)), None)
            for line in each.code.replace("\\\n", "").splitlines()
        }
        found |= {line: why for line, why in lines.items() if why}
        if script := "\n".join(line for line, why in lines.items() if not why):
            found[script] = None
    return found


def run_python(snippet):
    code = with_checks(snippet.code, "#", r"expect(\2, \3, atol=5e-4)")
    assert code != snippet.code, "a snippet must say what it gives"
    padded = "\n" * (snippet.line - 1) + code
    exec(compile(padded, snippet.page, "exec"), {"expect": np.testing.assert_allclose})


def run_shell(command):
    for name in ("include", "examples"):
        if not Path(name).exists():
            Path(name).symlink_to(ROOT / name)
    done = subprocess.run(
        "set -e\n" + command.replace("./run", str(ROOT / "run")),
        shell=True,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout


def test_every_snippet_is_in_a_language_that_is_run():
    assert {snippet.language for snippet in snippets()} - {"math"} == {"cpp", "python", "sh"}


@pytest.mark.parametrize("snippet", examples("python"), ids=str)
def test_python(snippet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(snippet)


@pytest.mark.parametrize(("command", "why_not"), commands(examples("sh")).items())
def test_shell(command, why_not, tmp_path, monkeypatch):
    if why_not:
        pytest.skip(f"{command[:40]}: {why_not}")
    monkeypatch.chdir(tmp_path)
    run_shell(command)


def test_the_first_example_is_the_file():
    example = (ROOT / "examples" / "first_pipeline.cpp").read_text()
    assert next(each for each in examples("cpp") if "int main()" in each.code).code in example


def headings(page):
    found = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in found}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in headings(target), f"{path}#{anchor}"


def test_the_contents_list_every_page():
    contents = ROOT / "docs" / "README.md"
    rows = re.findall(r"^\| \[.+?\]\((.+?)\)", contents.read_text(encoding="utf-8"), re.MULTILINE)
    listed = {(contents.parent / row).resolve() for row in rows}
    assert listed == {page.resolve() for page in PAGES if page.name != "README.md"}
