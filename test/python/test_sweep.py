"""How the experiments are tuned, kept and reported."""

import json
import math
import shutil

import pytest

from training.__main__ import ROOT, main
from training.sweep import TEST_SEEDS, VALIDATION_SEEDS, DamagedError, Method, MissingError, Sweep
from training.tables import Column, Comparison, Validation, filled


class Hill:
    """Its best is at a rate of 0.008 and a beta of 1/9. It can be stopped after some runs."""

    def __init__(self, stop_after=math.inf):
        self.calls, self.stop_after = [], stop_after
        self.method = Method("toy/hill", "Hill", self.train, {"rate": 0, "beta": 0})

    def train(self, seed, *, rate, beta):
        if len(self.calls) >= self.stop_after:
            raise KeyboardInterrupt
        self.calls.append((seed, rate, beta))
        return {"score": -abs(math.log(rate / 0.008)) - abs(math.log(9 * beta)), "curve": [seed]}


def test_tuning_ends_with_the_best_inside_its_grid(tmp_path):
    hill = Hill()
    runs = Sweep(tmp_path, may_train=True).tested(hill.method)
    assert [run["seed"] for run in runs] == list(TEST_SEEDS)
    assert all(run["settings"] == {"rate": 0.008, "beta": 0.1111} for run in runs)
    tried = {call[1:] for call in hill.calls if call[0] in VALIDATION_SEEDS}
    assert tried >= {(0.004, 0.1111), (0.016, 0.1111), (0.008, 0.03704), (0.008, 0.3333)}
    assert len(TEST_SEEDS) >= 8
    assert not set(TEST_SEEDS) & set(VALIDATION_SEEDS)


@pytest.mark.parametrize("torn", ["", '{"seed":100,"sett'])
def test_a_stopped_sweep_resumes_and_repeats_no_run(tmp_path, torn):
    whole, first, second = Hill(), Hill(stop_after=7), Hill()
    Sweep(tmp_path / "whole", may_train=True).tested(whole.method)
    with pytest.raises(KeyboardInterrupt):
        Sweep(tmp_path, may_train=True).tested(first.method)
    with (tmp_path / "toy/hill.jsonl").open("a") as file:
        file.write(torn)
    Sweep(tmp_path, may_train=True).tested(second.method)
    assert first.calls + second.calls == whole.calls
    kept = (tmp_path / "toy/hill.jsonl").read_text()
    assert kept == (tmp_path / "whole/toy/hill.jsonl").read_text()
    assert len([json.loads(line) for line in kept.splitlines()]) == len(whole.calls)


def test_half_rungs_find_a_best_between_the_whole_ones(tmp_path):
    def train(seed, *, rate):
        return {"score": -abs(math.log(rate / 0.003))}

    sweep = Sweep(tmp_path, may_train=True)
    (run, *_) = sweep.tested(Method("fine", "Fine", train, strides=(1, 0.5)))
    assert run["settings"] == {"rate": 0.002828}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\n\n"),
        bytes.rstrip,
    ],
    ids=["crlf", "bom", "blank lines", "no last break"],
)
def test_results_that_an_editor_saved_resume_with_no_run_lost(tmp_path, saved):
    whole, first, second = Hill(), Hill(stop_after=7), Hill()
    wanted = Sweep(tmp_path / "whole", may_train=True).tested(whole.method)
    with pytest.raises(KeyboardInterrupt):
        Sweep(tmp_path, may_train=True).tested(first.method)
    path = tmp_path / "toy/hill.jsonl"
    path.write_bytes(saved(path.read_bytes()))
    Sweep(tmp_path, may_train=True).tested(second.method)
    assert first.calls + second.calls == whole.calls
    assert Sweep(tmp_path, may_train=False).tested(whole.method) == wanted


@pytest.mark.parametrize(
    "line",
    ["<<<<<<< HEAD", "[]", '{"seed":0,"settings":{}}', '{"seed":0,"settings":{},"score":NaN}'],
)
def test_a_damaged_line_is_named_and_kept(tmp_path, line):
    path = tmp_path / "toy/hill.jsonl"
    path.parent.mkdir()
    path.write_text(text := '{"seed":1,"settings":{},"score":1}\n' + line + "\n")
    with pytest.raises(DamagedError, match=r"hill\.jsonl:2 is not a run"):
        Sweep(tmp_path, may_train=True).tested(Hill().method)
    assert path.read_text() == text


def test_a_missing_run_is_named(tmp_path):
    with pytest.raises(MissingError, match=r'hill.jsonl lacks the run \{"seed": 100'):
        Sweep(tmp_path, may_train=False).tested(Hill().method)


def test_leads_are_paired_by_seed(tmp_path):
    def method(name, score):
        return Method(name, name, lambda seed: {"score": float(score(seed))}, {})

    base, other = (
        method("a", lambda seed: 10 * seed),
        method("b", lambda seed: 10 * seed + seed % 2),
    )
    table = Comparison([base, other], [Column("Score", "score", 2, 1)], {"Lead": base})
    # With t = 2.3646 for seven degrees of freedom: t · 10 · √6 / √8, and t · √(2/7) / √8.
    assert table(Sweep(tmp_path, may_train=True)).splitlines()[2:] == [
        "| a | 35.00 ± 20.48 |  |",
        "| b | 35.50 ± 20.58 | +0.50 ± 0.45 |",
    ]


def test_a_table_names_the_methods_that_lack_runs(tmp_path):
    done, absent = (Method(name, name, lambda seed: {"score": seed}, {}) for name in "ab")
    Sweep(tmp_path, may_train=True).tested(done)
    table = Comparison([done, absent], [Column("Score", "score", 0, 2)], {"Lead": absent})
    lines = table(Sweep(tmp_path, may_train=False)).splitlines()
    assert lines[2:] == ["| a | 7 ± 4 |", "", "Not run yet: b."]


def test_the_table_of_validation_leaves_out_what_lacks_runs(tmp_path):
    done, absent = (Method(name, name, lambda seed: {"score": 0.5}, {}) for name in "ab")
    Sweep(tmp_path, may_train=True).tuned(done)
    sweep = Sweep(tmp_path, may_train=False)
    lines = Validation([done, absent])(sweep).splitlines()
    assert lines[2:] == ["| a | 50.0 |", "", "Not run yet: b."]
    assert sweep.left_out == {"b"}


@pytest.mark.parametrize(
    ("name", "cause"), [("typo", "holds no runs"), ("experiments.md", "is a file")]
)
def test_a_wrong_folder_of_results_leaves_the_page_alone(tmp_path, capsys, name, cause):
    page = shutil.copy(ROOT / "docs/experiments.md", tmp_path)
    with pytest.raises(SystemExit):
        main(["--no-training", "--docs", str(tmp_path), "--results", str(tmp_path / name)])
    assert cause in capsys.readouterr().err
    assert (tmp_path / page).read_bytes() == (ROOT / "docs/experiments.md").read_bytes()


def test_a_table_replaces_only_its_own_place():
    page = "a\n<!-- table: x -->\nold\n<!-- end -->\nb\n<!-- table: y -->\nkept\n<!-- end -->\n"
    assert filled(page, {"x": "new"}) == page.replace("old", "\nnew\n")
    with pytest.raises(MissingError, match="'z'"):
        filled(page, {"z": "new"})


def test_the_page_and_its_plots_follow_from_the_kept_runs(tmp_path):
    page = shutil.copy(ROOT / "docs/experiments.md", tmp_path)
    main(["--no-training", "--docs", str(tmp_path)])
    assert (tmp_path / page).read_bytes() == (ROOT / "docs/experiments.md").read_bytes()
    made, shown = (
        {each.name for each in (docs / "curves").iterdir()} for docs in (tmp_path, ROOT / "docs")
    )
    assert made == shown


def test_an_unknown_study_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["hopping"])
    assert "no study is called hopping" in capsys.readouterr().err
