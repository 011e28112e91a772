"""TRL's own rollout worker and loop, against a stand-in for vLLM that writes fixed replies."""

import asyncio
import itertools
import json
import queue
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing import Value

import numpy as np
import pytest
import tiny
from accelerate import PartialState
from datasets import Dataset
from trl import AsyncGRPOConfig
from trl.trainer.async_grpo_trainer import AsyncRolloutLoop, AsyncRolloutWorker, RolloutGroup

from calibrant import advantage, fit, judge, pipeline, reward
from calibrant.trl import AsyncLoop, Mixed

TEXTS = ["aaa", "b", "ab", "c"]
pytestmark = pytest.mark.by_trl_version


def right(completions, **_):
    texts = [each[0]["content"] for each in completions]
    return [None if text == "c" else text.count("a") for text in texts]


def tidy(completions, **_):
    return [float("b" in each[0]["content"]) for each in completions]


class Discounted(AsyncLoop):
    """Pickle could not carry the lambda, but the child makes the class anew."""

    method = pipeline(
        reward.Outcome(),
        lambda reward, tidy, length, worth: worth * reward + tidy - length / 4,
        advantage.DrGrpo(),
    )


@contextmanager
def replying():
    replies = itertools.cycle([[*map(tiny.LETTERS.index, text), 1] for text in TEXTS])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            ids = next(replies)
            choice = {"token_ids": ids, "logprobs": {"token_logprobs": [-1.0] * len(ids)}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def given(tmp_path):
    PartialState(cpu=True)  # TRL's logger needs it
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{% for each in messages %}{{ each.content }}{% endfor %}"
    settings = {"num_generations": 4, "max_concurrent_rollouts": 1, "score_centering": False}
    with replying() as url:
        yield {
            "config": AsyncGRPOConfig(
                str(tmp_path), vllm_server_base_url=url, use_cpu=True, bf16=False, **settings
            ),
            "model_name": "tiny",
            "dataset": Dataset.from_list(
                [{"prompt": [{"role": "user", "content": "a="}], "worth": 2}]
            ),
            "reward_funcs": [right, tidy],
            "processing_class": tokenizer,
            "eos_token_ids": [1],
        }


def test_a_pipeline_runs_in_the_rollout_process(given):
    worker = AsyncRolloutWorker(loop_cls=Discounted, **given)
    worker.start()
    try:
        samples = [worker.rollout_buffer.get(timeout=60) for _ in TEXTS]
        logs = iter(lambda: worker.metrics_queue.get(timeout=60), None)
        missing = next(each for each in logs if "calibrant/missing_rewards" in each)
    finally:
        worker.stop()
    # The rewards are 6 + 0 - 1, 0 + 1 - 0.5 and 2 + 1 - 0.75, and the last one failed.
    wanted = [*(np.array([5, 0.5, 2.25]) - 7.75 / 3), 0]
    got = {each.completion[0]["content"]: each.advantage for each in samples}
    assert got == pytest.approx(dict(zip(TEXTS, wanted, strict=True)))
    assert missing["calibrant/missing_rewards"] == (0.25, 1)


def advantages(given, texts, kind):
    """Of one group, from a loop that is built in this process."""
    shared = ("model_version_value", "token_allowance", "heartbeat_value")
    queues = ("rollout_buffer", "exception_info_queue", "metrics_queue")
    loop = kind(
        **given,
        **{name: Value("i", 0) for name in shared},
        **{name: queue.Queue() for name in queues},
        failed_event=threading.Event(),
    )
    replies, nothing = [[{"content": text}] for text in texts], [None] * 4
    group = RolloutGroup([], {}, replies, [[1]] * 4, [[]] * 4, [], [], 0, 0, 0, nothing, nothing)
    group.rewards = np.nansum(asyncio.run(loop._calculate_rewards(group)), 0)
    return loop.compute_advantages(group)


def loop_of(method):
    return type("Loop", (AsyncLoop,), {"method": method})


def test_the_default_and_a_mix_have_the_stock_estimator(given):
    texts = ["aaa", "b", "ab", "a"]
    stock = advantages(given, texts, AsyncRolloutLoop)
    np.testing.assert_allclose(advantages(given, texts, AsyncLoop), stock)
    # The sums are 3, 1 and 2, and the last one failed.
    np.testing.assert_allclose(advantages(given, TEXTS, AsyncLoop), [1.5**0.5, -(1.5**0.5), 0, 0])
    mix = fit.Mix({"right": [0, 1, 2, 3] * 5}, [0, 0, 1, 1] * 5, 4)
    rewards = mix.predictions({"right": [3, 0, 1, 1]}, 4) + np.array([0, 1, 1, 0])
    wanted = (rewards - rewards.mean()) / rewards.std()
    np.testing.assert_allclose(advantages(given, texts, loop_of(Mixed(mix))), wanted, 1e-6)


@pytest.mark.parametrize(
    ("words", "stages"),
    [
        ("on the whole batch", [advantage.BatchScaled()]),
        ("works by token", [advantage.Grpo(), advantage.Broadcast()]),
        ("has state", [reward.Outcome(), judge.Budget(), advantage.DrGrpo()]),
        ("needs the column judge", [reward.Additive(), advantage.Grpo()]),
    ],
)
def test_what_one_group_at_a_time_cannot_honour_is_refused(given, words, stages):
    with pytest.raises((TypeError, ValueError), match=words):
        advantages(given, [], loop_of(pipeline(*stages)))
