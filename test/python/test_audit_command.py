"""`calibrant audit`: its sentences, its object and its page."""

import html
import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run, write_lines

from calibrant import fit, metrics


@pytest.fixture
def table():
    """A judge that likes length, and is gamed from step 30 on."""
    rng, size = np.random.default_rng(0), 60 * 16 * 8
    rows = np.arange(size)
    truth, length = rng.random(size) < 0.5, rng.integers(100, 300, size)
    step = rows // 128
    judge = (
        0.15 + 0.5 * truth + (length - 200) / 1000 + rng.normal(0, 0.1, size) + 0.2 * (step >= 30)
    ).clip(0, 1)
    reward = np.where(rng.random(size) < 0.25, truth, np.nan)
    columns = {
        "group": rows // 8 % 16,
        "step": step,
        "judge": judge,
        "reward": reward,
        "length": length,
    }
    return pd.DataFrame(
        columns
        | {"coin": rng.random(size), "split": np.where(rows // 8 % 2, "<script>\x1b[2J", "b")}
    )


@pytest.fixture
def audited(tmp_path, capfd):
    def of(table, *words):
        table.to_parquet(tmp_path / "rows.parquet")
        out = run(capfd, "audit", tmp_path / "rows.parquet", *words).out
        return json.loads(out) if "--json" in words else " ".join(out.split())

    return of


def test_the_object_holds_the_librarys_numbers_from_any_kind_of_file(
    table, audited, tmp_path, capfd
):
    wanted = metrics.audit(
        table.judge, table.reward, table.group.to_numpy(), step=table.step, length=table.length
    )
    got = audited(table, "--json")
    for name in ("true_reward", "group_auroc", "length_slope"):
        assert got[name] == getattr(wanted, name)._asdict()
    assert (got["gaming"]["alarm"], got["method"]) == (True, "active_labels")
    table.rename(columns=str.title).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    for path in (tmp_path / "a.csv", write_lines(tmp_path / "a.jsonl", table.to_dict("records"))):
        other = json.loads(run(capfd, "audit", path, "--json").out)
        assert other["files"] == [str(path)]
        assert all(other[name] == got[name] for name in got.keys() - {"files", "disagreements"})


def test_the_sentences_name_each_fault(table, audited):
    said = audited(table)
    for words in (
        "rightly? Yes:",
        "calibrated? No:",
        "length? Yes:",
        "Train with active labels",
    ):
        assert words in said
    assert abs(int(re.search(r"more lenient since step (\d+)", said)[1]) - 30) <= 1
    assert "No sign of either" in audited(table[table.step < 30])
    coin = audited(table, "--judge", "coin")
    assert "Not clearly better than chance" in coin and "Range-GRPO" not in coin
    assert "ranks rollouts backwards" in audited(table.assign(judge=-table.judge))
    assert "do not look like a random sample" in audited(
        table.assign(reward=table.reward.where(table.judge > 0.5))
    )


def test_a_judge_is_not_blamed_or_cleared_for_what_the_policy_does(table, audited):
    luck, other = np.random.default_rng(1).random((2, len(table)))
    falling, rising = luck < 0.8 - table.step / 100, luck < 0.2 + table.step / 100
    honest = audited(
        table.assign(
            reward=falling, judge=0.2 + 0.6 * falling, length=table.length + 100 * ~falling
        )
    )
    assert "No sign of either" in honest and "the true reward fell by" in honest
    assert "Only as long rollouts are wrong more often" in honest
    passed = rising | ((other < 0.3) & (table.step >= 30))
    gamed = audited(table.assign(reward=rising, judge=0.2 + 0.6 * passed))
    assert "It has been gamed since step 30" in gamed and "Do not train on it alone" in gamed
    verifier = table.assign(reward=rising, judge=1.0 * (rising & (other > 0.2)))
    said = audited(verifier)
    rate = 100 * (1 - verifier.judge[rising].mean())
    assert f"Of right rollouts it fails {rate:.1f}" in said and "isotonic" not in said
    broken = verifier.assign(judge=verifier.judge * ((other > 0.5) | (table.step < 30)))
    assert "It has changed, and has been harsher since step" in audited(broken)
    assert "--scale same" in audited(table.assign(reward=100 * luck, judge=10 * luck))
    ratings = table.assign(reward=rising, judge=(2 * rising + 2.6 * other).round())
    said = audited(ratings)
    assert "--scale" not in said and "Range-GRPO's 90% intervals" in said
    for lost, verdict in ((~rising, "no score mostly to worse"), (True, "ranks well")):
        failing = ratings.assign(judge=ratings.judge.mask(lost & (table.coin < 0.3)))
        assert verdict in audited(failing, "--json")["verdict"]["sentences"][0]
    early = table.assign(reward=table.reward.where(table.step < 15))
    assert "All labels are from steps 0 to 14" in audited(early)


def test_a_trl_logs_judge_stays_out_of_its_reward_however_it_is_spelt(table, tmp_path, capfd):
    log = table[["step", "reward", "judge"]].assign(prompt=table.group, completion="a")
    log.rename(columns={"reward": "correct", "judge": "Sky-Work"}).to_csv(tmp_path / "a.csv")
    got = json.loads(run(capfd, "audit", tmp_path / "a.csv", "--json", "--judge", "Sky-Work").out)
    assert (got["labels"], got["groups"]) == (table.reward.count(), 60 * 16)


def test_too_few_labels_conclude_nothing(table, audited):
    assert "too few labels" in audited(table[:64]) and "true mean" not in audited(table[:64])
    with pytest.raises(ValueError, match="no rollout has a label"):
        audited(table.drop(columns="reward"))


def test_labels_that_one_signal_picked_are_unfair_to_all(table, audited):
    picked = table.assign(reward=table.reward.where(table.judge > 0.5))
    got = audited(picked, "--json", "--judge", "coin", "--judge", "judge")
    assert (got["true_reward"]["value"], got["verdict"]["level"]) == (None, "unknown")
    assert "mix" not in got


def test_the_files_own_intervals_are_measured(table, audited):
    truth = np.arange(len(table)) % 2
    bounds = table.assign(reward=truth, lower=0.2 * truth, upper=0.8 + 0.2 * truth)
    # Half of a group's pairs differ by 0.2, and weigh 1 / (1 + 1.6 / 0.2).
    assert audited(bounds, "--json")["intervals"] == pytest.approx(
        {"given": True, "width": 0.8, "size": 0.1 / 9 / 0.5}
    )


def test_judges_are_compared_and_parts_are_split(table, audited):
    got = audited(table, "--json", "--judge", "coin", "--judge", "judge", "--by", "split")
    (lead,) = got["comparisons"]
    assert (got["judge"], lead["judge"], lead["other"]) == ("coin", "judge", "coin")
    assert lead["lead"]["lower"] > 0.4
    alone = audited(table[table.split == "b"], "--json")
    assert got["parts"][1]["judges"][1]["true_reward"] == alone["true_reward"]


def test_a_gamed_signal_opens_the_verdict_and_stays_out_of_the_mix(table, audited, tmp_path):
    right, luck = np.random.default_rng(1).random((2, len(table))) < 0.5
    table = table.assign(reward=right, tests=right, judge=right | (luck & (table.step >= 30)))
    saved, table = tmp_path / "mix", table.drop(columns="length")
    said = audited(table, "--judge", "tests", "--judge", "judge", "--save-mix", saved)
    assert said.startswith("The judge has been gamed since step 30.")
    assert fit.Mix.load(saved).names == ("tests",)
    with pytest.raises(ValueError, match="every signal has been gamed"):
        audited(table, "--save-mix", saved)


def test_a_change_that_falls_short_of_an_alarm_is_not_called_none(audited):
    rows = np.arange(400)
    right, lost = rows % 2, (rows >= 200) & (rows % 20 == 1)
    columns = {"group": rows // 4, "step": rows // 8, "reward": right, "judge": right * ~lost}
    assert "Label more, to tell whether it has changed" in audited(pd.DataFrame(columns))


def test_a_teacher_and_rlpr_are_audited_against_the_verifier(table, audited):
    part = table[:1280].drop(columns="judge")
    scores = table.judge[:1280]
    lists = {
        "logprobs": [[-1.0, -2.0]] * 1280,
        "teacher_logprobs": [[-1.0, each - 2] for each in scores],
        "reference_logprobs": [[np.log(0.1 + each / 2)] for each in scores],
        "baseline_logprobs": [[np.log(0.1)]] * 1280,
    }
    teacher, rlpr = audited(part.assign(**lists), "--json")["judges"]
    assert (teacher["method"], teacher["same_scale"], rlpr["same_scale"]) == ("veto", False, False)
    for found in (teacher, rlpr):
        assert found["judge_mean"]["value"] == pytest.approx(scores.mean() / 2)


def test_the_page_stands_alone_and_keeps_text_as_text(table, audited, tmp_path):
    page, name = tmp_path / "page.html", "$\\x$<img>"
    table = table.assign(**{name: (4 * table.judge).round()}, completion="<link>\x1b" + table.split)
    table.loc[5, [name, "reward", "completion"]] = 9, 0, "the worst </dd>"
    flags = "--judge", name, "--by", "split", "--html", page
    said, got = audited(table, *flags), audited(table, *flags, "--json")
    headline, worst = got["verdict"]["sentences"][0], got["disagreements"][0]
    assert said.startswith(headline) and f"<h1>{html.escape(headline)}</h1>" in page.read_text()
    assert (worst["row"], worst["texts"]) == (5, {"completion": "the worst </dd>"})
    assert "\x1b" not in said and "the worst &lt;/dd&gt;" in page.read_text()
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, named: tags.append((tag, dict(named)))
    parser.feed(page.read_text())
    # Ranking, the policy and the scores over time, and the ratings' curve.
    assert [tag for tag, _ in tags].count("svg") == 4
    assert not {"script", "link", "img"} & {tag for tag, _ in tags}
    assert all(
        value[0] == "#" for _, named in tags for name, value in named.items() if "href" in name
    )
    assert "&lt;script&gt;\\x1b[2J" in page.read_text()
    with pytest.raises(ValueError, match="not overwritten"):
        audited(table, "--html", tmp_path / "rows.parquet")


def test_an_audit_that_fails_keeps_the_earlier_page(table, audited, tmp_path, monkeypatch):
    page = tmp_path / "page.html"
    audited(table[:8], "--html", page)
    earlier = page.read_bytes()
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        with pytest.raises(ValueError, match="cannot write to standard output"):
            audited(table[:16], "--html", page)
    assert [each.read_bytes() for each in tmp_path.glob("page*")] == [earlier]


@pytest.mark.parametrize(
    ("words", "row", "flags"),
    [
        ("line 2, judge: is the text '0.5'; expected a number", {"judge": "0.5"}, []),
        ("line 2, chance: .*beside a label", {"chance": 0}, []),
        ("line 2, group: 1 is both a number and a string", {"group": "1"}, []),
        ("line 2, group: is a list", {"group": [1]}, []),
        ("no row has a score in jduge.*the fields are group, judge", {}, ["--judge", "jduge"]),
        ("only one of lower and upper", {"lower": 0}, []),
        ("--by task: no row has that", {}, ["--by", "task"]),
        ("reward is both the judge and the reward", {}, ["--judge", "reward"]),
    ],
)
def test_refusals_name_the_line_and_the_field(tmp_path, capfd, words, row, flags):
    sound = {"group": 1, "judge": 0.5, "reward": 1, "chance": 1}
    with pytest.raises(ValueError, match=words):
        run(capfd, "audit", write_lines(tmp_path / "a.jsonl", [sound, sound | row]), *flags)
