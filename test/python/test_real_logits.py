"""TRAC from real models' logits through the vector kernels, against float64 PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

SAMPLER = Path(__file__).parents[2] / "examples" / "sample_rollouts.py"


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sampled")
    subprocess.run([sys.executable, SAMPLER, directory, "--prompts", "3"], check=True)
    return directory


def trac_in_float64(lines, student, teacher, beta):
    lengths = [len(line["tokens"]) for line in lines]
    tokens = torch.tensor([token for line in lines for token in line["tokens"]])[:, None]
    own, taught = student.double().log_softmax(-1), teacher.double().log_softmax(-1)
    token_rewards = (taught - own).gather(1, tokens)[:, 0].clamp(-5, 5).split(lengths)
    confidences = (taught.exp() * taught).sum(-1).exp().split(lengths)

    rewards = torch.tensor([line["reward"] for line in lines], dtype=torch.float64)
    groups = torch.tensor([line["group"] for line in lines])
    scores = torch.stack([row.mean() for row in token_rewards])
    advantages = []
    for i, line in enumerate(lines):
        r, s = rewards[groups == line["group"]], scores[groups == line["group"]]
        signs = (s[:, None] - s).sign()[r[:, None] > r]
        trust = line["teacher_pass_rate"] * (signs.mean().clamp(min=0) if len(signs) else 1)
        grpo = (rewards[i] - r.mean()) / (r.std() + 1e-6)
        advantages.append(grpo + beta * trust * confidences[i] * token_rewards[i])
    return torch.cat(advantages)


def trac_in_command(advantages, lines, *options):
    values = [value for own in advantages("trac", lines, "--set=beta=1", *options) for value in own]
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_raw_logits_agree_with_float64(sampled, advantages, tmp_path, dtype):
    lines = [json.loads(line) for line in (sampled / "rollouts.jsonl").read_text().splitlines()]
    logits, options = [], []
    for role in ("student", "teacher"):
        logits.append(load_file(sampled / f"{role}.safetensors")["logits"].to(dtype))
        save_file({"logits": logits[-1]}, tmp_path / role)
        options += [f"--{role}-logits", tmp_path / role]

    wanted = trac_in_float64(lines, *logits, beta=1)
    teacher_term = wanted - trac_in_float64(lines, *logits, beta=0)
    assert teacher_term.abs().max() > 0.1, "the teacher must have a say"
    got = trac_in_command(advantages, lines, *options)
    print(f"largest error with {dtype}: {(got - wanted).abs().max():.1e}")
    torch.testing.assert_close(got, wanted, atol=2e-5, rtol=1e-6)
    if dtype == torch.float32:
        torch.testing.assert_close(trac_in_command(advantages, lines), wanted, atol=2e-5, rtol=1e-6)
