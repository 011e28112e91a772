"""From a file to a saved mix: `calibrant label`, its sheet, and what reads it back."""

import csv
import json
import os
import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import near, run, write_lines
from test_manual import run_shell

from calibrant import fit, metrics
from calibrant._command.label import drawn
from snippets import ROOT, snippets

HOSTILE = ["=1+1", " +A1", "-2", "@SUM(1)", "a;=1", 'b\n"=2', "007", "Mar 5", "TRUE", "#N/A", "é\0"]


@pytest.fixture
def rows():
    """A simulated run of 20 steps, with a verifier that fails right answers, and a noisy judge."""
    rng = np.random.default_rng(0)
    return [
        {
            "step": row // 40,
            "group": f"p{row // 4}",
            "prompt": f"Question {row // 4}",
            "completion": f"Answer {row}: {'right' if right else 'wrong'}",
            "signals": {
                "tests": int(right and rng.random() < 0.7),
                "length": round(rng.normal(5 + 2 * right, 1.5), 3),
            },
        }
        for row, right in enumerate((rng.random(800) < 0.5).tolist())
    ]


class Walk:
    """A file, and the commands on it."""

    def __init__(self, capfd, folder, rows):
        self._capfd, self.folder = capfd, folder
        self.file = write_lines(folder / "run.jsonl", rows)

    def draw(self, name, *words):
        """The sheet, filled in but not saved."""
        run(self._capfd, "label", self.file, "--sheet", self.folder / name, *words)
        sheet = (pd.read_csv if name.endswith("csv") else pd.read_excel)(self.folder / name)
        assert sheet.label.isna().all()
        return sheet.assign(label=1.0 * sheet.completion.astype(str).str.endswith("right"))

    def audit(self, *words, **sheets):
        for name, sheet in sheets.items():
            sheet.to_csv(self.folder / f"{name}.csv", index=False)
            words += ("--labels", self.folder / f"{name}.csv")
        return json.loads(run(self._capfd, "audit", self.file, "--json", *words).out)


@pytest.fixture
def walk(capfd, tmp_path, rows):
    return Walk(capfd, tmp_path, rows)


def columns_of(rows, *sheets):
    table, labels = pd.json_normalize(rows), np.full(len(rows), np.nan)
    for sheet in sheets:
        labels[sheet.row] = sheet.label
    signals = {name: table[f"signals.{name}"].to_numpy(float) for name in rows[0]["signals"]}
    return signals, labels, np.arange(len(rows)) // 4, table.step


def test_every_row_has_the_same_chance_whatever_the_size_of_its_group():
    groups = np.repeat(np.arange(12), [1, 2, 3, 4, 5, 6, 7, 8, 9, 20, 30, 5])
    times = np.bincount(np.concatenate([k for s in range(1000) for k in drawn(groups, 25, s)]))
    # Of the 18 pieces, 5 are drawn. The bound is four standard errors.
    near(times / 1000, [5 / 18] * 100, 0.057)


def test_a_sheet_has_whole_groups_from_the_whole_run_and_no_score(walk):
    sheet = walk.draw("a.csv", "--count", 80)
    assert list(sheet) == ["row", "group", "prompt", "completion", "label", "key"]
    assert list(sheet.groupby("group").row.agg(lambda each: set(each % 4))) == [{0, 1, 2, 3}] * 20
    assert list(np.bincount(sheet.row // 40)) == [4] * 20
    assert not sheet.row.is_monotonic_increasing
    assert list(sheet.prompt) == [f"Question {row // 4}" for row in sheet.row]
    assert walk.draw("a.xlsx", "--count", 80).equals(sheet)
    with pytest.raises(ValueError, match="may hold labels"):
        walk.draw("a.csv")


def test_no_cell_is_a_formula_or_changes_its_text(capfd, tmp_path):
    walk = Walk(capfd, tmp_path, [{"group": 0, "completion": each} for each in HOSTILE])
    wanted = sorted(each.replace("\0", "\\x00") for each in HOSTILE)
    walk.draw("a.xlsx"), walk.draw("a.csv")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["C"][1:]
    assert sorted((each.value, each.data_type) for each in cells) == [(k, "s") for k in wanted]
    text = (tmp_path / "a.csv").read_bytes().decode()
    cells = [row["completion"] for row in csv.DictReader(text.splitlines(keepends=True))]
    assert text[0] == "\ufeff" and sorted(each.replace("\u200b", "") for each in cells) == wanted
    assert sum(each[0] == "\u200b" for each in cells) == 8
    assert not re.search(r'[,;\n][ "]*[-=+@]', text)


def test_a_sheet_is_read_as_people_return_it(walk, rows):
    sheet = walk.draw("a.csv")
    sheet.loc[160:, "label"] = np.nan
    signals, labels, groups, step = columns_of(rows, sheet)
    wanted = metrics.audit(signals["tests"], labels, groups, step=step).true_reward._asdict()
    words = sheet.label.map({1: "Yes ", 0: "n"})
    back = sheet.assign(label=words, Notes="é; hm").sort_values("completion").iloc[:, ::-1]
    back = pd.concat([back, back[:1], pd.DataFrame({"label": [0.5]})]).rename(columns=str.title)
    back.to_excel(walk.folder / "b.xlsx")
    back.to_csv(walk.folder / "b.csv", sep=";", decimal=",", encoding="cp1252")
    back.to_csv(walk.folder / "b.txt", sep="\t", encoding="utf-16")
    # The file may have gained a judge, and a reward that is then no label.
    write_lines(walk.file, [row | {"other": 1, "reward": 7} for row in rows])
    for name in ("b.xlsx", "b.csv", "b.txt"):
        got = walk.audit("--labels", walk.folder / name, "--judge", "tests")
        assert (got["labels"], got["true_reward"]) == (160, wanted)
    assert (
        "the 190 labels"
        in walk.audit(a=sheet.assign(label=sheet.label[:10]))["verdict"]["next"][-1]
    )


def test_a_second_sheet_of_a_file_that_has_grown_gives_each_row_its_chance(walk, rows):
    write_lines(walk.file, rows[:400])
    first = walk.draw("a.csv", "--count", 100)
    write_lines(walk.file, rows)
    second = walk.draw("b.csv", "--count", 140, "--labels", walk.folder / "a.csv")
    assert not set(first.row) & set(second.row)
    signals, labels, groups, step = columns_of(rows, first, second)
    chance = np.repeat([1 - 0.75 * 0.8, 140 / 700], 400)
    wanted = metrics.audit(signals["tests"], labels, groups, step=step, chance=chance)
    got = walk.audit("--judge", "tests", a=first, b=second)
    assert got["true_reward"] == pytest.approx(wanted.true_reward._asdict())


def test_a_sheet_that_would_give_wrong_labels_is_refused(walk, rows):
    sheet = walk.draw("a.csv")
    for words, bad in {
        "no label yet": sheet.assign(label=np.nan),
        "has no column key": sheet.drop(columns="key"),
        "line 2: its key is not that of its row": sheet.assign(key=np.roll(sheet.key, 1)),
        "line 2, label: is the text 'maybe'": sheet.assign(label=["maybe", *sheet.label[1:]]),
        "line 2, label: is 11": sheet.assign(label=[11, *sheet.label[1:]]),
        "no fair sample": sheet.assign(label=sheet.label.where(sheet.row % 4 > 0)),
        "may be no fair": sheet.assign(label=sheet.label.where(sheet.row < 400)).sort_values("row"),
        "two labels": pd.concat([sheet, sheet[:1].assign(label=0.5)]),
    }.items():
        with pytest.raises(ValueError, match=words):
            walk.audit(b=bad)
    for other in (rows[:-1], rows[::-1], [row | {"completion": "another run"} for row in rows]):
        write_lines(walk.file, other)
        with pytest.raises(ValueError, match="of another file"):
            walk.audit(b=sheet)


def test_the_saved_mix_is_the_librarys_and_gives_advantages_that_join_back(walk, rows, capfd):
    sheet, saved = walk.draw("a.csv"), walk.folder / "mix.bin"
    got = walk.audit("--save-mix", saved, a=sheet)
    assert got["mix"]["leads"]["length"]["lower"] > 0
    signals, labels, groups, _ = columns_of(rows, sheet)
    rewards = fit.Mix(signals, labels, groups).predictions(signals, groups).reshape(-1, 4)
    out = run(capfd, "advantages", walk.file, "--recipe", "dr_grpo", "--mix", saved)
    near(out.field(), (rewards - rewards.mean(1, keepdims=True)).ravel())
    assert out.field("row") == list(range(800))
    assert all(out.field(name) == [row[name] for row in rows] for name in ("group", "step"))
    earlier = saved.read_bytes()
    for words, target, labels in (
        ("another kind", walk.file, sheet),
        ("no mix", saved, sheet[:20]),
    ):
        with pytest.raises(ValueError, match=words):
            walk.audit("--save-mix", target, a=labels)
    assert saved.read_bytes() == earlier


def test_an_episode_counts_by_its_last_line_all_the_way(walk, rows, capfd):
    rows = [row | {"signals": {"mbpp+": row["signals"]["tests"]}} for row in rows]
    lines = [
        row | {"group": k // 4 % 10, "episode": k % 4} | change
        for k, row in enumerate(rows)
        for change in ({"completion": "Let me look", "signals": {"mbpp+": 0}}, {})
    ]
    write_lines(walk.file, lines)
    with pytest.raises(ValueError, match="an episode has several steps"):
        walk.draw("a.csv")
    assert len(walk.draw("b.csv", "--field=step=none")) == 40
    flag, saved = "--field=group=step+group", walk.folder / "mix.bin"
    sheet = walk.draw("a.csv", flag)
    assert walk.audit(flag, "--save-mix", saved, a=sheet)["rollouts"] == 800
    signals, labels, groups, _ = columns_of(rows, sheet.assign(row=sheet.row // 2))
    rewards = fit.Mix(signals, labels, groups).predictions(signals, groups).reshape(-1, 4)
    out = run(capfd, "advantages", walk.file, flag, "--recipe", "dr_grpo", "--mix", saved)
    near(out.field(), (rewards - rewards.mean(1, keepdims=True)).repeat(2))


def test_the_advised_command_reads_the_file_as_the_audit_did(walk, rows, capfd):
    """The file has Atropos's names, but not its lists. A prompt comes again at each step."""
    lines = [
        {"task": k // 4 % 10, "update": row["step"], "messages": [], "response": row["completion"]}
        | {"scores": row["signals"] | {"tests": -1 if k % 50 == 0 else row["signals"]["tests"]}}
        for k, row in enumerate(rows)
    ]
    write_lines(walk.file, lines)
    flags = "--field=group=task", "--field=step=update", "--missing=-1"
    sheet, judges = walk.draw("a.csv", *flags), ("--judge=scores.tests", "--judge=scores.length")
    got = walk.audit(*flags, *judges, "--save-mix", walk.folder / "my mix", a=sheet)
    (advised,) = re.findall("`calibrant (advantages .*)`", "\n".join(got["verdict"]["next"]))
    signals, labels, groups, _ = columns_of(rows, sheet)
    signals["tests"] = np.where(np.arange(800) % 50, signals["tests"], np.nan)
    rewards = fit.Mix(signals, labels, groups).predictions(signals, groups).reshape(-1, 4)
    advised = shlex.split(advised.replace("=grpo", "=dr_grpo"))
    # The mix remembers the score that means failure, and such a file too may be overwritten.
    walk.audit(*flags, *judges, "--save-mix", walk.folder / "my mix", a=sheet)
    for words in (advised, [word for word in advised if word != "--missing=-1"]):
        near(run(capfd, *words).field(), (rewards - rewards.mean(1, keepdims=True)).ravel())
    raw = {f"scores.{name}": [line["scores"][name] for line in lines] for name in signals}
    near(fit.Mix.load(walk.folder / "my mix").predictions(raw, groups), rewards.ravel())


def test_a_mix_of_noise_is_not_judged_on_the_labels_that_it_learned(walk, rows):
    noise = np.random.default_rng(0).random((800, 16)).tolist()
    signals = [dict(zip("abcdefghijklmnop", each, strict=True)) for each in noise]
    rows = [row | {"signals": each} for row, each in zip(rows, signals, strict=True)]
    write_lines(walk.file, rows)
    sheet = walk.draw("a.csv", "--count", 100)
    signals, labels, groups, _ = columns_of(rows, sheet)
    seen = fit.Mix(signals, labels, groups).predictions(signals, groups)
    got = walk.audit(a=sheet)["mix"]["auroc"]
    assert got["lower"] < 0.5 and got["value"] < metrics.audit(seen, labels, groups).auroc.value


def test_a_trl_logs_reward_functions_are_the_mixs_names(walk, rows):
    log = pd.json_normalize(rows).drop(columns="group")
    log.columns = ["step", "prompt", "completion", "run_tests", "Judge-7B"]
    weighted = (log.run_tests + 0.1 * log["Judge-7B"]).to_numpy().reshape(-1, 4)
    log["advantage"] = (weighted - weighted.mean(1, keepdims=True)).ravel()
    log.to_parquet(file := walk.folder / "log.parquet")
    walk.file = file
    walk.audit("--save-mix", walk.folder / "mix", a=walk.draw("a.csv"))
    assert fit.Mix.load(walk.folder / "mix").names == ("run_tests", "Judge-7B")


def test_verdicts_on_pairs_become_signals(capfd, tmp_path):
    rng, pairs = np.random.default_rng(0), []
    for group in range(60):
        better = "ab"[group % 2]
        for judge, skill in (("good", 0.9), ("poor", 0.6)):
            for first, second in ("ab", "ba"):
                wins = (first == better) == (rng.random() < skill)
                shown = {"first": first, "second": second, "verdict": wins, "better": better}
                pairs.append({"group": group, "judge": judge, **shown})
    walk, table = Walk(capfd, tmp_path, pairs), pd.DataFrame(pairs)
    got = walk.audit("--save-mix", tmp_path / "mix")
    # A pair is ordered rightly by two right verdicts, and tied by one.
    right = ((table["first"] == table.better) == table.verdict).groupby(table.judge).mean()
    assert {each["judge"]: each["group_auroc"]["value"] for each in got["judges"]} == pytest.approx(
        dict(right), abs=0.01
    )
    out = run(capfd, "advantages", walk.file, "--recipe", "grpo", "--mix", tmp_path / "mix")
    assert out.field("id") == ["a", "b"] * 60
    assert np.mean((np.array(out.field()) > 0) == [True, False, False, True] * 30) > 0.8


def test_the_manuals_walk_on_real_verifiers(tmp_path, monkeypatch):
    data = Path(os.environ.get("JUDGE_DATA", ""), "trivia_verifiers.jsonl").resolve()
    if not data.exists():
        pytest.skip("JUDGE_DATA does not name the folder of trivia_verifiers.jsonl")
    (script,) = (each.code for each in snippets() if "fill_sheet.py" in each.code)
    monkeypatch.chdir(tmp_path)
    run_shell(script.replace("examples/data/quiz.jsonl", str(data)))
    table = pd.read_json(data, lines=True)
    got = pd.read_json("advantages.jsonl", lines=True)
    got = got.merge(table.reset_index(names="row"), on=["row", "group"])
    assert len(got) == len(table) and pd.read_csv("sheet.csv").label.count() == 150
    mixed, *alone = (
        metrics.audit(got[name], got.reward, got.group.to_numpy()).group_auroc.value
        for name in ("advantage", "exact", "contains", "recall")
    )
    assert mixed > max(alone) - 0.01
    assert f"{mixed:.3f}" in (ROOT / "docs" / "guides" / "audit.md").read_text(encoding="utf-8")
