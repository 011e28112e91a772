"""What `./run demo` prints, against plain NumPy on the shipped sample of 128 rollouts."""

import json
import re
import subprocess

import numpy as np
import pytest

from calibrant import fit
from snippets import ROOT

LINES = (ROOT / "examples" / "data" / "rollouts.jsonl").read_text().splitlines()
ROWS = [json.loads(line) for line in LINES]
NUMBER = r"[-+]?\d+\.\d\d"


def by_prompt(of_row):
    return np.array([of_row(row) for row in ROWS], float).reshape(16, 8)


def token_rewards(row):
    return np.clip(np.subtract(row["teacher_logprobs"], row["logprobs"]), -5, 5)


def rlpr(row):
    gain = np.exp(row["reference_logprobs"]).mean() - np.exp(row["baseline_logprobs"]).mean()
    return 0.9 * max(gain, 0) + 0.1 * row["format_ok"]


def signs(scores, right):
    """For each pair of a right and a wrong rollout."""
    return np.sign(scores[right == 1, None] - scores[right == 0])


RIGHT = by_prompt(lambda row: row["reward"])
SIGNALS = {
    "teacher": by_prompt(lambda row: token_rewards(row).mean()),
    "RLPR": by_prompt(rlpr),
    "format": by_prompt(lambda row: row["format_ok"]),
}


@pytest.fixture(scope="module")
def printed():
    return subprocess.run([ROOT / "run", "demo"], capture_output=True, text=True, check=True).stdout


def assert_printed(texts, wanted):
    np.testing.assert_allclose(np.array(texts, float), wanted, atol=0.005, rtol=0)


def test_trac_and_rlpr(printed):
    prompt = next(number for number in range(16) if ROWS[8 * number]["question"] in printed)
    right = RIGHT[prompt]
    grpo = (right - right.mean()) / right.std(ddof=1)
    discrimination = signs(SIGNALS["teacher"][prompt], right).mean()
    lines = re.findall(rf"^ +([01]) +({NUMBER}) +({NUMBER}) (.*)", printed, re.MULTILINE)
    assert_printed([line[:3] for line in lines], np.c_[right, SIGNALS["RLPR"][prompt], grpo])
    for line, row in zip(lines, ROWS[8 * prompt :], strict=False):
        trust = (
            row["teacher_pass_rate"] * discrimination * np.exp(-np.array(row["teacher_entropy"]))
        )
        term = 0.1 * trust * token_rewards(row)
        assert_printed(re.findall(NUMBER, line[3]), term[abs(term) >= 0.01])


def test_the_mix_and_its_rivals_on_rollouts_without_labels(printed):
    """The fit itself is the library's, which test_signal_mix.py tests. All around it is plain."""
    signals = {name: values.ravel() for name, values in SIGNALS.items()}
    mix = fit.Mix(signals, np.where(np.arange(8) < 2, RIGHT, np.nan).ravel(), groups=8)
    assert f"32 labels, of which {RIGHT[:, :2].sum():.0f} say" in printed
    scores = SIGNALS | {
        "equal sum": sum(values / values.std() for values in SIGNALS.values()),
        "the mix": mix.predictions(signals, groups=8).reshape(16, 8),
    }
    how_often = {}
    for name, values in scores.items():
        pairs = map(signs, values[:, 2:], RIGHT[:, 2:])
        how_often[name] = np.mean([(1 + each.mean()) / 2 for each in pairs if each.size])

    lines = re.findall(r"^  (\w+(?: \w+)?) +(.*\))$", printed, re.MULTILINE)
    assert [name for name, _ in lines] == [*signals, *scores]
    found = [re.findall(rf"({NUMBER}) \(", numbers) for _, numbers in lines]
    assert_printed(found[:3], [[mix.weights[name]] for name in signals])
    *rivals, mixed = how_often.values()
    assert_printed(found[3:-1], [[rival, mixed - rival] for rival in rivals])
    assert_printed(found[-1], [mixed])
