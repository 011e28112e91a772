"""The logs of trainers and of evaluation tools, and the guesses that the reader makes at them."""

import json

import numpy as np
import pytest
from commands import as_lines, near

from calibrant._command.files.archives import ZipFile
from calibrant._command.files.reader import Reader

ZSTANDARD = 93


def read(path, *names, **mapping):
    """As an audit reads them."""
    parts = list(Reader([path], ["group", "step", "reward", *names], mapping))
    return lambda how, *name: [each for rows in parts for each in getattr(rows, how)(*name)]


def trl(prompts, advantages, **columns):
    rows = zip(prompts, advantages, *columns.values(), strict=True)
    names = ["prompt", "advantage", *columns]
    return [{"step": 1, "completion": "", **dict(zip(names, row, strict=True))} for row in rows]


def test_a_trl_logs_advantages_check_its_reward(advantages):
    for other in ({"num_tokens": [20, 400]}, {"num_tokens": [400, 20]}, {"Rlpr": [1, 0]}):
        log = trl("pp", [0.5, -0.5], correct=[1, 0], **other)
        words = f"advantage contradicts correct + {next(iter(other))} as the reward"
        advantages.refuses(words, "dr_grpo", log)
        advantages.refuses("agrees with --field reward=correct", "dr_grpo", log)
        assert advantages("dr_grpo", log, "--field=reward=correct") == [0.5, -0.5]
    weighted = trl("pp", [0.25, -0.25], a=[1, 0], b=[0, 1])
    advantages.refuses("name the reward and its weights", "dr_grpo", weighted)
    assert advantages("dr_grpo", weighted, "--field=reward=a+0.5*b") == [0.25, -0.25]


@pytest.mark.parametrize("scale", ["group", "batch", "none"])
def test_trls_own_arithmetic_passes_the_check(advantages, scale):
    dice = np.random.default_rng(0)
    a = (dice.random((40, 4)) < 0.2).astype("float32")
    b = np.float32(30.1) + (dice.random((40, 4)) * dice.choice([0, 1e-3, 1], (40, 1))).astype("f")
    centred = a + b - (a + b).mean(1, keepdims=True)
    std = (a + b).std(1 if scale == "group" else None, ddof=1, keepdims=True)
    logged = centred if scale == "none" else centred / (std + 1e-4)
    columns = {"a": a.ravel().tolist(), "b": b.ravel().tolist()}
    log = trl([f"p{k // 4}" for k in range(160)], logged.ravel().tolist(), **columns)
    near(advantages("dr_grpo", log), centred.ravel(), 1e-5)


@pytest.mark.parametrize("prompts", ["pppppp", "ppppqq", "ppqqpp"])
def test_two_groups_with_one_prompt_stay_apart(advantages, prompts):
    rewards, wanted = [1, 1, 0, 0, 1, 0], [0, 0, 0, 0, 0.5, -0.5]
    for chosen in ([], ["--field=reward=correct"]):
        assert advantages("dr_grpo", trl(prompts, wanted, correct=rewards), *chosen) == wanted
    dump = [
        {"input": prompt, "output": "", "score": reward, "step": 1, "gts": [None, "a", "b"][k // 2]}
        for k, (prompt, reward) in enumerate(zip(prompts, rewards, strict=True))
    ]
    assert advantages("dr_grpo", dump) == wanted


def test_an_id_that_comes_at_another_step_or_with_another_prompt(advantages):
    for name in ("group", "example_id"):
        lines = [{name: 1, "step": step, "reward": step} for step in (1, 1, 900, 900)]
        assert advantages("dr_grpo", lines) == [0] * 4
        assert advantages("dr_grpo", lines, f"--field=group={name}") == [0] * 4
    lines = [{"group": 1, "update": step, "reward": step} for step in (1, 1, 900, 900)]
    assert advantages("dr_grpo", lines, "--field=step=update") == [0] * 4
    lines = [{"example_id": 0, "prompt": "pq"[k // 2], "reward": k} for k in range(4)]
    words = "line 3: has the example_id of an earlier row, but another prompt"
    advantages.refuses(words, "grpo", lines)
    assert advantages("dr_grpo", lines, "--field=group=example_id+prompt") == [-0.5, 0.5] * 2


def test_verls_padding_is_left_out_and_its_score_must_be_its_reward(advantages):
    uids = ["u_0_0", "pad0f3a_0_0", "pad0f3a_1_0", "u_1_0"]
    dump = [{"input": "", "output": "", "score": k, "uid": uid} for k, uid in enumerate(uids)]
    printed = advantages.printed("dr_grpo", dump)
    assert printed.field() == [-1.5, 1.5]
    assert "2 rows of padding, left out" in printed.err
    assert next(iter(Reader([advantages.file(dump)], ["group"], {}))).numbers == [0, 3]
    advantages.refuses("differs from score", "grpo", [row | {"reward": 0} for row in dump])


def test_a_score_that_means_failure_is_missing(advantages):
    lines = [{"group": -1, "a": a, "b": 1} for a in (8, -1, 6, "ERROR")]
    missing = "--missing=-1", "--missing=ERROR"
    for source in ("a", "a+b"):
        printed = advantages.printed("dr_grpo", lines, f"--field=reward={source}", *missing)
        assert printed.field() == [1, 0, -1, 0]
        assert "1 row with -1 for a" in printed.err
    judged = [
        {"question_id": 81, "turn": turn, "judge": ["a", "b"], "judgment": "", "score": score}
        for turn, score in [(1, 8), (1, -1), (1, 6), (2, 3)]
    ]
    for chosen in ([], ["--field=reward=score"]):
        assert advantages("dr_grpo", judged, *chosen) == [1, 0, -1, 0]
    assert read(advantages.file(judged), "judge")("values", "judge") == [8, None, 6, 3]


def sample(name, epoch, value, **more):
    asked = [{"id": f"message {epoch}", "role": "user", "content": f"Why {name}?"}]
    said = {"choices": [{"message": {"content": [{"type": "text", "text": "So."}]}}]}
    row = {"id": name, "epoch": epoch, "input": asked, "target": "", "output": said}
    return row | {"scores": {"match": {"value": value}}} | more


def test_inspects_logs(advantages, tmp_path):
    samples = [sample(2, 1, "C"), sample(10, 1, "P"), sample(2, 2, "I"), sample(10, 2, True)]
    samples += [sample(2, 3, "I", error={"message": "x"}), sample(10, 3, "", scores=None)]
    wanted = [0.5, -0.25, -0.5, 0.25, 0, 0]
    for indent in (None, 2):
        log = json.dumps({"version": 2, "eval": {}, "samples": samples}, indent=indent)
        assert advantages("dr_grpo", log) == wanted
    with ZipFile(path := tmp_path / "a.eval", "w", ZSTANDARD) as archive:
        archive.writestr("header.json", "{}")
        for each in samples[::-1]:
            archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
    assert advantages("dr_grpo", path.read_bytes()) == wanted
    got = read(path, "prompt", "completion")
    assert (got("texts", "prompt")[1], got("texts", "completion")[1]) == ("Why 10?", "So.")

    for each in samples[:5]:
        each["scores"]["rubric"] = {"value": "7"}
    advantages.refuses("--field reward=scores.match or scores.rubric", "grpo", samples)
    assert advantages("dr_grpo", samples, "--field=reward=scores.match.value") == wanted
    got = read(advantages.file(samples), "scores.rubric")
    assert got("values", "scores.rubric") == [7, 7, 7, 7, None, None]
    assert got("values", "reward") == [1, 0.5, 0, 1, None, None]


def test_promptfoos_results(advantages):
    broken = {"componentResults": [{"metadata": {"graderError": True}}]}
    results = [
        {"testIdx": 0, "score": 1, "success": True, "failureReason": 0},
        {"testIdx": 0, "score": 0.5, "success": False, "failureReason": 1, "error": "Expected 4"},
        {"testIdx": 0, "score": 0, "success": False, "failureReason": 2, "error": "Timeout"},
        {"testIdx": 0, "score": 0, "failureReason": 1, "gradingResult": broken},
        {"testIdx": 1, "score": 1, "success": True},
    ]
    for given in (json.dumps({"evalId": "e", "results": {"results": results}}, indent=2), results):
        assert advantages("dr_grpo", given) == [0.25, -0.25, 0, 0, 0]


def test_verifiers_episodes(advantages):
    def episode(key, right, **more):
        rewards = {"right": right, "brief": {"score": 1, "weight": 0.5}}
        frozen = {"agent": {"trainable": False}, "rewards": {"won": {"score": len(more)}}}
        return {"task": {"key": key}, "ok": True, "traces": [{"rewards": rewards}, frozen]} | more

    one, zero = {"score": 1, "weight": 2}, {"score": 0, "weight": 2}
    lines = [episode("a", one, errors=[{"type": "Retried"}]), episode("a", zero), episode("b", one)]
    lines += [episode("a", None), episode("a", zero, ok=False), episode("a", one, traces=[])]
    assert advantages("dr_grpo", lines) == [1, -1, 0, 0, 0, 0]
    grouped = [
        episode("a", each, group={"id": g}) for g, each in zip("xxy", [one, zero, one], strict=True)
    ]
    assert advantages("dr_grpo", grouped) == [1, -1, 0]


def test_a_group_on_each_line(advantages):
    near(
        advantages("grpo", [{"scores": [1, 0, 0]}], "--field=reward=scores"),
        [1.155, -0.577, -0.577],
        1e-3,
    )
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    lines = [
        {"prompt": chat, "completion": ["x", "y"], "judge": [0.9, 0.1], "reward": [1, None]},
        {"prompt": "How?", "completion": ["z"], "judge": [0.4]},
    ]
    got = read(advantages.file(lines), "judge")
    assert got("values", "judge") == [0.9, 0.1, 0.4]
    assert got("values", "reward")[:2] == [1, None]
    assert got("texts", "completion") == ["x", "y", "z"]
    assert got("texts", "prompt") == ["system: Be brief.\n\nuser: Why?"] * 2 + ["How?"]
    atropos = [{"tokens": [[1], [2]], "scores": [k, 3]} for k in (1, 2)]
    assert advantages("dr_grpo", as_lines(atropos)) == [-1, 1, -0.5, 0.5]
    nested = [{"tries": [{"a": 1, "b": 1}, {"a": 0, "b": 1}]}]
    assert advantages("dr_grpo", nested, "--field=reward=tries.*.a+tries.*.b") == [0.5, -0.5]
    advantages.refuses("lists of one length", "judge", [{"reward": [1, 0], "judge": [1]}])
    advantages.refuses("another list in reward", "grpo", [{"group": 1, "reward": [1, 0]}] * 2)
