"""The HTTP client, on a simulated vLLM and SGLang whose model is the tiny one."""

import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tiny
import torch
from tiny import logprobs_after, one_generation, unpadded

from calibrant.servers import Judge, Server, ServerError
from calibrant.trl import CalibrantTrainer, Trac


class Simulated(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.model, self.letters = (
            f"http://127.0.0.1:{self.server_port}",
            tiny.model(1).eval(),
            tiny.LETTERS,
        )
        self.bodies, self.lock, self.busy, self.most_busy = [], threading.Lock(), 0, 0
        #: From a request's body to a status, or None to answer it.
        self.fault = lambda body: None

    def table(self, ids):
        with torch.no_grad():
            return self.model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1).tolist()

    def answer(self, path, body):
        if path == "/v1/models":
            return {"data": [{"id": "tiny"}]}
        if path == "/detokenize":
            return dict.fromkeys(
                ["prompt", "text"], "".join(self.letters[token] for token in body["tokens"])
            )
        if path == "/v1/chat/completions":
            start = body["messages"][-1]["content"] if body.get("continue_final_message") else ""
            top = {"": {"1": 0.5, "9": 0.25, "No": 0.25}, "1": {"0": 0.5, ".": 0.25, "1": 0.125}}[
                start
            ]
            listed = [{"token": token, "logprob": math.log(p)} for token, p in top.items()]
            return {"choices": [{"logprobs": {"content": [{**listed[0], "top_logprobs": listed}]}}]}
        if "seed" in body or "temperature" in body.get("sampling_params", ()):
            return {"choices": [{"text": "aaab"}], "text": "aaab"}
        if path == "/v1/completions":
            replies = [
                [
                    None,
                    *(
                        {str(i): {"logprob": x} for i, x in enumerate(row)}
                        for row in self.table(ids)
                    ),
                ]
                for ids in body["prompt"]
            ]
            return {
                "choices": [
                    {"index": i, "prompt_logprobs": each} for i, each in enumerate(replies)
                ][::-1]
            }
        return [
            self.in_sglang(*both)
            for both in zip(body["input_ids"], body["logprob_start_len"], strict=True)
        ]

    def in_sglang(self, ids, start):
        rows = self.table(ids)[start:]
        own = [
            (row[token], token % 5, None) for row, token in zip(rows, ids[start + 1 :], strict=True)
        ]
        top = [[(x, i, None) for i, x in enumerate(row)] for row in rows]
        return {
            "meta_info": {
                "input_token_logprobs": [(None, ids[start], None), *own],
                "input_top_logprobs": [None, *top],
            }
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = (
            self.server,
            json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"),
        )
        with server.lock:
            server.bodies.append(body | {"key": self.headers["Authorization"]})
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        status = server.fault(body)
        reply = b"<html>" if status else json.dumps(server.answer(self.path, body)).encode()
        with server.lock:
            server.busy -= 1
        self.send_response(status or 200)
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def served():
    with Simulated() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_trac_compares_a_served_teacher_and_its_student_at_temperature_1(served, tmp_path, kind):
    method = Trac(Server(served.url + "/v1/", kind, api_key="k\n"), beta=1)

    def half(completions, **_):
        return [0.5 if text == "aaab" else 1 for text in completions]

    trainer = CalibrantTrainer(
        reward_funcs=half, method=method, **tiny.arguments(tmp_path, pass_rates=None)
    )
    _, output = one_generation(trainer)
    for prompt, completion, got in zip(
        unpadded(output, "prompt"),
        unpadded(output, "completion"),
        output["advantages"],
        strict=True,
    ):
        (own, _), (taught, entropy) = (
            logprobs_after(model, prompt, completion, 1) for model in (trainer.model, served.model)
        )
        wanted = 0.5 * (-entropy).exp() * (taught - own).clamp(-5, 5)
        torch.testing.assert_close(got[: len(completion)], wanted.float(), atol=1e-5, rtol=0)
    assert {body["key"] for body in served.bodies} == {"Bearer k"}
    assert sum("prompt_logprobs" in body or "return_logprob" in body for body in served.bodies) == 2


def test_a_failed_rollout_is_missing_and_a_server_that_stays_down_stops_the_run(served, tmp_path):
    method = Trac(Server(served.url, "vllm", retries=0, patience=2))
    trainer = CalibrantTrainer(
        reward_funcs=lambda prompts, **_: [1] * len(prompts),
        method=method,
        **tiny.arguments(tmp_path),
    )
    served.fault = lambda body: (
        400 if any(ids[:2] == [3, 3] for ids in body.get("prompt", [])) else None
    )
    with pytest.warns(RuntimeWarning, match="4 of 16 rollouts .* answered 400"):
        advantages = one_generation(trainer)[1]["advantages"]
    assert advantages[:12].any(1).tolist() == [True] * 4 + [False] * 4 + [True] * 4
    assert trainer._metrics["train"]["calibrant/teacher_failures"] == [0.25]
    served.fault = lambda body: 503
    with pytest.warns(RuntimeWarning, match="16 of 16"):
        assert not one_generation(trainer)[1]["advantages"].any()
    with pytest.raises(ServerError, match=r"fails for every rollout.*answered 503"):
        one_generation(trainer)


def test_a_server_with_another_tokenizer_is_refused(served, tmp_path):
    served.letters = "_.cba="
    with pytest.raises(ValueError, match="has another tokenizer"):
        one_generation(
            CalibrantTrainer(
                reward_funcs=tiny.share_of_a,
                method=Trac(Server(served.url, "vllm")),
                **tiny.arguments(tmp_path),
            )
        )


def test_retries_and_the_bound_on_concurrency(served):
    statuses, together = [429, 503], threading.Barrier(3, timeout=30)
    served.fault = lambda body: statuses.pop() if statuses else None
    assert Server(served.url, "vllm", model="tiny").score([[2]], [[3]])[0] is not None
    assert len(served.bodies) == 3
    served.fault = lambda body: together.wait() * 0
    assert None not in Server(served.url, "sglang", batch_size=1, concurrency=3).score(
        [[2]] * 9, [[3]] * 9
    )
    assert served.most_busy == 3


@pytest.mark.parametrize(
    ("words", "fault", "requests"),
    [
        ("answered 401", lambda _: 401, 1),
        ("no JSON", lambda _: 200, 9),
        ("gave no reply.*timed out", lambda _: time.sleep(1), 2),
    ],
)
def test_a_wrong_server_is_given_up_at_once(served, words, fault, requests):
    served.fault = fault
    with pytest.raises(ServerError, match=words):
        Server(served.url, "sglang", batch_size=1, concurrency=1, retries=0, timeout=0.5).score(
            [[2]] * 9, [[3]] * 9
        )
    assert len(served.bodies) <= requests


@pytest.mark.parametrize("entries", [[None, None], [None, [1, 2]]])
def test_a_reply_with_no_logprob_is_a_failure(served, entries):
    served.answer = lambda *_: {"choices": [{"index": 0, "prompt_logprobs": entries}]}
    with pytest.raises(ServerError, match="cannot be read"):
        Server(served.url, "vllm", model="tiny").score([[2]], [[3]])


def test_a_judge_sees_a_whole_conversation_and_must_answer_at_once(served):
    top = [{"token": "<think>", "logprob": 0.0}, {"token": "No", "logprob": -20.0}]
    served.answer = lambda *_: {"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}
    judge = Judge(Server(served.url, "openai", model="tiny"), ["Yes", "No"], "{prompt}")
    prompt = [
        {"role": "system", "content": "2+2?"},
        {"role": "user", "content": [{"type": "text", "text": "Be brief."}]},
    ]
    with pytest.warns(RuntimeWarning, match="hardly begin with an option"):
        assert judge([prompt], ["4"]) == [None]
    assert served.bodies[0]["messages"][0]["content"] == "system: 2+2?\nuser: Be brief."


def test_a_judge_reads_on_or_refuses(served):
    judge = Judge(Server(served.url, "vllm"), range(1, 11), "{prompt} {completion} {answer}")
    wanted = (0.5 * 0.5 * 1 + 0.25 * 8 / 9) / (0.25 + 0.25 + 0.5 * 0.375)
    assert judge(["{a}"], [[{"role": "assistant", "content": "b"}]], answer=["c"]) == pytest.approx(
        [wanted]
    )
    assert served.bodies[1]["messages"] == [{"role": "user", "content": "{a} b c"}]
    assert Judge(Server(served.url, "openai"), ["Good", "Bad"], "?")(["a"], ["b"]) == [None]
    with pytest.raises(ValueError, match="may be the start of the option '10'"):
        Judge(Server(served.url, "openai"), range(1, 11), "?")(["a"], ["b"])
    with pytest.raises(ValueError, match="names 'answer', which is no column"):
        judge(["a"], ["b"])


@pytest.mark.parametrize(
    ("words", "action"),
    [
        ("expected one like http", lambda: Server("localhost:8000", "vllm")),
        ("pass a key as api_key", lambda: Server("http://me:secret@localhost", "vllm")),
        ("kind is 'tgi'", lambda: Server("http://localhost", "tgi")),
        (
            "scores no given tokens",
            lambda: Server("http://localhost", "openai").score([[1]], [[1]]),
        ),
        ("need values", lambda: Judge(Server("http://localhost", "vllm"), ["a", "b", "c"], "")),
        (r"is servers\.Server", lambda: Trac("http://localhost")),
    ],
)
def test_refusals_name_their_cause(words, action):
    with pytest.raises((ValueError, TypeError), match=words):
        action()
