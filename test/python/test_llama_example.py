"""examples/with_llama.cpp on SmolLM2, against the same model and the equations in float64."""

import os
import runpy
import subprocess

import pytest
import torch
from tiny import logprobs_after
from transformers import AutoModelForCausalLM, AutoTokenizer

from snippets import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "How many legs do 3 dogs have?"
REPLIES = ["3 * 4 = 12.", "3 * 2 = 6.", "They have 12.", "They have 4."]


def grpo(rewards):
    return (rewards - rewards.mean()) / (rewards.std() + 1e-6)


def test_its_advantages_are_those_of_double_precision(tmp_path):
    program, file = ROOT / "build/test/bin/with_llama", tmp_path / "model.gguf"
    if not program.exists():
        (pytest.fail if "NEEDS_LLAMA_SERVER" in os.environ else pytest.skip)(
            "it needs the example, which is built where CMake finds llama.cpp"
        )
    runpy.run_path(ROOT / "examples/write_gguf.py")["write"](MODEL, str(file), torch.float32)
    lines = subprocess.check_output([program, file], text=True).splitlines()
    file.unlink()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float64)

    def score(question, start, reply):
        prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{start}"
        return logprobs_after(model, tokenizer.encode(prompt), tokenizer.encode(reply), 1)

    def chance(start):
        return score(QUESTION, start, "12")[0].exp().mean()

    signals, trusted = [], []
    for reply in REPLIES:
        teacher, entropy = score(f"{QUESTION} Hint: it is 12.", "", reply)
        signals.append((teacher - score(QUESTION, "", reply)[0]).clamp(-5, 5))
        trusted.append((-entropy).exp() * signals[-1])
    means = torch.stack([each.mean() for each in signals])
    ranking = (means[0::2, None] - means[1::2]).sign().mean()
    assert ranking > 0  # or the teacher would have no part in the result
    bases = grpo(torch.tensor([1.0, 0, 1, 0], dtype=torch.float64))
    trac = [base + 0.1 * 0.9 * ranking * each for base, each in zip(bases, trusted, strict=True)]
    gains = torch.stack([chance(f"{reply} Answer: ") for reply in REPLIES]) - chance("Answer: ")
    assert (gains > 0).sum() > 1  # or GRPO would give the same for any size of gain

    for name, wanted in {"TRAC": torch.cat(trac), "RLPR": grpo(gains.clamp(0, 1))}.items():
        got = [float(line.split()[1]) for line in lines if line.startswith(name)]
        assert got == pytest.approx(wanted.tolist(), abs=2e-5)
