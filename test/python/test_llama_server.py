"""A real llama-server with SmolLM2, against the same model in PyTorch, and the example on it."""

import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import urllib3
from safetensors.torch import load_file
from tiny import logprobs_after
from transformers import AutoModelForCausalLM, AutoTokenizer

from calibrant.servers import Judge, Server
from calibrant.servers._dialects import Sampling
from snippets import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program = shutil.which("llama-server") or shutil.which(ROOT / "build/llama/bin/llama-server")
    if program is None:
        (pytest.fail if "NEEDS_LLAMA_SERVER" in os.environ else pytest.skip)(
            "it needs llama-server, of conda-forge's llama.cpp"
        )
    file = tmp_path_factory.mktemp("served") / "model.gguf"
    runpy.run_path(ROOT / "examples/write_gguf.py")["write"](MODEL, str(file))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        program,
        "-m",
        file,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "-c",
        "2048",
        "-t",
        "1",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            patient = urllib3.Retry(120, backoff_factor=0.5, backoff_max=1, status_forcelist=[503])
            urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=patient)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def local():
    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODEL),
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
    )

    def after(question, reply):
        context = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True
        )["input_ids"]
        target = tokenizer.encode(reply)
        return (
            context,
            target,
            *(each.numpy() for each in logprobs_after(model, context, target, 1)),
        )

    return after


def test_a_teacher(url, local):
    context, target, logprobs, entropy = local("Say hi", "Hello zebra 猫!<|im_end|>")
    (got,) = Server(url, "llama.cpp").score([context], [target])
    whole = np.array([True, True, False, False, False, True, True])
    # Its weights and cache are float16.
    np.testing.assert_allclose(got.teacher_logprobs, np.where(whole, logprobs, np.nan), atol=0.05)
    assert (0.2 * entropy[whole] < got.teacher_entropy[whole]).all()
    assert (got.teacher_entropy[whole] < entropy[whole] + 0.02).all()


def test_a_judge_with_an_option_of_two_tokens(url, local):
    question = "Rate from 1 to 10 how good cake is. Reply with a number only."
    (got,) = Judge(Server(url, "llama.cpp"), range(1, 11), "").probabilities([question])
    one, two, ten = (np.exp(local(question, reply)[2].sum()) for reply in ("1", "2", "10"))
    np.testing.assert_allclose(got[[0, 1, 9]], [one - ten, two, ten], rtol=0.05)


def test_samples_follow_their_seeds(url, local):
    contexts, server = [local("Name a fruit.", "A")[0]] * 3, Server(url, "llama.cpp", concurrency=1)
    texts = server._sample(contexts, Sampling(8, 1.0, repetition_penalty=1.1), 5)
    assert len(set(texts) - {None}) == 3
    assert server._sample(contexts[:1], Sampling(8, 1.0, repetition_penalty=1.1), 6) == texts[1:2]


@pytest.mark.parametrize("method", ["trac", "rlpr"])
def test_the_example_is_killed_and_resumes_to_the_same_weights(url, tmp_path, method):
    """It stops in its second step, and then goes on as the unbroken run does."""
    script = ROOT / "examples/word_problems.py"
    options = ["--steps", "2", "--prompts", "1", *["--teacher", url] * (method == "trac")]
    with subprocess.Popen([sys.executable, script, tmp_path / "killed", *options]) as killed:
        while not (tmp_path / "killed/checkpoint-1/trainer_state.json").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                killed.wait(0.2)
        with pytest.raises(subprocess.TimeoutExpired):
            killed.wait(0.2)
        killed.send_signal(signal.SIGKILL)
    assert not (tmp_path / "killed/checkpoint-2/trainer_state.json").exists()
    for folder in ("killed", "unbroken"):
        runpy.run_path(script)["main"]([str(tmp_path / folder), *options])
    first, resumed, unbroken = (
        load_file(tmp_path / folder / "model.safetensors")
        for folder in ("killed/checkpoint-1", "killed", "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    assert any((first[name] != resumed[name]).any() for name in first)
    shutil.rmtree(tmp_path)
