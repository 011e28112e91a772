"""The HTTP client, on a simulated vLLM and SGLang whose model is the tiny one."""

import copy
import json
import math
import multiprocessing
import pickle
import threading
import time
import traceback
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import tiny
import torch
from tiny import logprobs_after, one_generation, unpadded

from calibrant import fit
from calibrant.servers import Judge, Server, ServerError, _http
from calibrant.servers._dialects import Sampling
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
        self.fault_headers, self.fault_text, self.seen = {}, "<html>", []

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
            server.seen.append((self.path, self.headers, self.client_address))
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        status = server.fault(body)
        reply = server.fault_text if status else json.dumps(server.answer(self.path, body))
        with server.lock:
            server.busy -= 1
        self.send_response(status or 200)
        for header in {"Content-Length": len(reply), **server.fault_headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.encode())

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


#: What the simulated judge says of each completion.
REPLIES = {
    "sure": {"Yes": 0.95, "No": 0.05},
    "sorry": {"Sorry": 0.9, "As": 0.09, "No": 0.008},
    "thinks": {"<think>": 0.99, "Yes": 3e-6, "No": 1e-6},
    "correct": {"Correct": 0.9, "The": 0.1},
    "mixed": {"Correct": 0.2, "Incorrect": 0.6},
    "I": {"I": 0.9, "Correct": 0.05},
    "In": {"In": 0.6, "Correct": 0.4},
}


def judge_at(served, options=("Yes", "No"), kind="openai", replies=REPLIES, url=None, **settings):
    def answer(path, body):
        top = replies[body["messages"][0]["content"]]
        listed = [{"token": token, "logprob": math.log(p)} for token, p in top.items()]
        return {"choices": [{"logprobs": {"content": [{**listed[0], "top_logprobs": listed}]}}]}

    served.answer = answer
    return Judge(Server(url or served.url, kind, model="tiny", **settings), options, "{completion}")


def graded(judge, *completions):
    return judge([""] * len(completions), completions)


def test_a_judge_sees_a_whole_conversation(served):
    conversation = [
        {"role": "system", "content": "2+2?"},
        {"role": "user", "content": [{"type": "text", "text": "Be brief."}]},
    ]
    judge = judge_at(served, replies={"system: 2+2?\nuser: Be brief.": REPLIES["sure"]})
    assert graded(judge, conversation) == pytest.approx([0.95])
    assert graded(judge) == []


@pytest.mark.parametrize(
    ("good", "bad"), [("Yes", "No"), ("TRUE", " false"), ("Correct", "Wrong"), ("Pass", "Fail")]
)
def test_the_usual_words_count_in_either_order(served, good, bad):
    for options in ([good, bad], [bad, good]):
        judge = judge_at(served, options, replies={"": {good: 0.95, bad: 0.05}})
        assert graded(judge, "") == pytest.approx([0.95])


def comparing(served, options=("A", "B", "Tie")):
    """The simulated judge likes length and the first place, and refuses to look at a c."""

    def answer(path, body):
        _, first, second = body["messages"][0]["content"].split("|")
        wins = 1 / (1 + math.exp(len(second) - len(first) - 0.5))
        top = {"A": 0.8 * wins, "B": 0.8 * (1 - wins), "Tie": 0.2}
        top = {"Sorry": 1} if "c" in first + second else top
        listed = [{"token": token, "logprob": math.log(p)} for token, p in top.items()]
        return {"choices": [{"logprobs": {"content": [{**listed[0], "top_logprobs": listed}]}}]}

    served.answer = answer
    server = Server(served.url, "openai", model="tiny")
    return Judge(server, options, "{prompt}{hint}|{first}|{second}", pairs=True)


@pytest.mark.parametrize("options", [("A", "B", "Tie"), ("tie", "b", "a")])
def test_a_judge_of_pairs_asks_a_ring_for_each_prompt(served, options):
    judge = comparing(served, options)
    got = judge([*"pqrpq", "lone"], ["aa", "c", "a", "", "a", "a"], hint=[*"123456"])
    asked = sorted(body["messages"][0]["content"] for body in served.bodies)
    assert asked == ["p1|aa|", "p4||aa", "q2|c|a", "q5|a|c"]
    verdicts = [0.1 + 0.8 / (1 + math.exp(-margin)) for margin in (2.5, -1.5)]
    longer, shorter = fit.bradley_terry([0, 1], [1, 0], verdicts, [0, 0]).reward
    assert longer > 0.5
    assert got == [pytest.approx(longer), None, None, pytest.approx(shorter), None, None]
    own = judge.strengths([*"pq"], ["aa", ""], ["x", "x"], {"hint": [1, 2]})
    assert own.reward == pytest.approx([longer, shorter])
    with pytest.raises(ValueError, match="no two completions have the same prompt"):
        judge([*"pq"], ["a", "b"])


def test_a_judge_of_pairs_trains_the_longer_up_and_logs_its_bias(served, tmp_path):
    given = tiny.arguments(tmp_path, num_generations=2, scale_rewards="none")
    given["train_dataset"] = given["train_dataset"].add_column("hint", [*"1234"])
    trainer = CalibrantTrainer(reward_funcs=comparing(served, ["A", "B"]), **given)
    # Neighbouring groups have the same prompt, and are still kept apart.
    got = one_generation(tiny.writing(trainer, ["aa", "", "ab", "bb"]))[1]["advantages"]
    assert got.sign().tolist() == [1, -1, 0, 0] * 4
    rows, verdicts = torch.arange(16), torch.tensor([2.5, -1.5, 0.5, 0.5] * 4).sigmoid()
    bias = fit.bradley_terry(rows, rows ^ 1, verdicts, rows // 2).first_bias
    assert trainer._metrics["train"]["rewards/judge/first_bias"] == pytest.approx([bias])


def test_a_reply_with_no_verdict_is_missing(served):
    judge = judge_at(served)
    assert graded(judge, "sorry") == [None]
    assert graded(judge, "sorry", "sure", "thinks") == [None, pytest.approx(0.95), None]
    assert [graded(judge, "sorry") for _ in range(5)] == [[None]] * 5


@pytest.mark.parametrize("kind", ["openai", "vllm"])
def test_a_judge_that_gives_no_verdict_stops_the_run(served, kind):
    with pytest.raises(ServerError, match=r"begins with '<think>'.*enable_thinking"):
        judge_at(served, kind=kind).probabilities(["thinks"])
    with pytest.raises(ServerError, match="begins with 'Sorry'"):
        graded(judge_at(served, kind=kind), "sorry", "sorry")
    judge = judge_at(served, kind=kind, patience=2)
    assert graded(judge, "sure") + graded(judge, "thinks") == [pytest.approx(0.95), None]
    with pytest.raises(ServerError, match="no reply gives a verdict"):
        graded(judge, "thinks")


def test_a_stray_start_of_an_option_is_missing_and_a_steady_one_is_refused(served):
    judge = judge_at(served, ["Correct", "Incorrect"])
    assert graded(judge, "correct", "I", "In") == [1, None, None]
    with pytest.raises(ValueError, match="'In' may be the start of the option 'Incorrect'"):
        graded(judge, "correct", "In")
    # Once the option has come as one token, nothing else is taken for its start.
    assert graded(judge, "mixed", "I", "I", "I") == [pytest.approx(0.25), None, None, None]


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_the_users_fields_join_a_request_that_leaves_no_sampler_on(served, kind):
    own = {"chat_template_kwargs": {"enable_thinking": False}}
    graded(judge_at(served, kind=kind, extra_body=own), "sure")
    neutral = {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert served.bodies[0] == served.bodies[0] | own | neutral


def test_sglang_gets_a_seed_for_each_sample(served):
    Server(served.url, "sglang", concurrency=1)._sample([[2], [2]], Sampling(4, 1.0), 7)
    assert [body["sampling_params"]["sampling_seed"] for body in served.bodies] == [7, 8]


@pytest.mark.parametrize(
    ("headers", "waits"),
    [
        ({"Retry-After": "0.5"}, [0.5, 0.5]),
        ({"Retry-After": "7", "retry-after-ms": "6500"}, [6.5, 6.5]),
        ({"Retry-After": formatdate(1020, usegmt=True)}, [20, 20]),
        ({"Retry-After": "3600"}, [30, 30]),
        ({"Retry-After": "soon", "retry-after-ms": "nan"}, [0.5, 1]),
    ],
)
def test_a_retry_waits_as_asked_within_the_timeout(served, monkeypatch, headers, waits):
    slept, statuses = [], [429, 503]
    monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=slept.append, time=lambda: 1000))
    served.fault, served.fault_headers = lambda _: statuses.pop() if statuses else None, headers
    assert graded(judge_at(served, timeout=30), "sure") == pytest.approx([0.95])
    assert slept == pytest.approx(waits)


@pytest.mark.parametrize("end", ["\u200b", "\nsecond line", "\u00e9", "/sound"])
def test_no_traceback_shows_the_key(served, end):
    served.fault = lambda _: 401
    served.fault_text = "x" * 290 + json.dumps(f"sk-secret{end}").replace("/", "\\/")
    with pytest.raises((ValueError, ServerError), match=r"api_key holds|answered 401") as caught:
        Server(served.url, "vllm", api_key=f"sk-secret{end}").score([[2]], [[3]])
    told = traceback.TracebackException(
        caught.type, caught.value, caught.tb.tb_next, capture_locals=True
    )
    assert "secret" not in "".join(told.format())
    assert len(served.bodies) == (end == "/sound")


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_a_judge_keeps_its_key_and_its_fields(served, copied):
    judge = judge_at(served, api_key="sk-secret", extra_body={"user": "me"})
    assert graded(judge, "sure") == graded(copied(judge), "sure") == pytest.approx([0.95])
    assert [(body["key"], body["user"]) for body in served.bodies] == [
        ("Bearer sk-secret", "me")
    ] * 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_opens_a_connection_of_its_own(served, monkeypatch):
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    judge = judge_at(served)
    graded(judge, "sure")
    worker = multiprocessing.get_context("fork").Process(target=graded, args=(judge, "sure"))
    worker.start()
    worker.join()
    graded(judge, "sure")
    parent, child, parent_again = (address for _, _, address in served.seen)
    assert parent == parent_again != child


def test_the_environments_proxy_is_used_but_not_for_this_machine(served, monkeypatch):
    monkeypatch.setenv("http_proxy", served.url.replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("https_proxy", served.url)
    monkeypatch.setenv("no_proxy", "near.invalid")
    assert graded(judge_at(served, url="http://far.invalid"), "sure") == pytest.approx([0.95])
    ((path, headers, _),) = served.seen
    assert path == "http://far.invalid/v1/chat/completions"
    assert headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="  # me:p@ss
    hosts = ["far.invalid", "near.invalid:8", "localhost:8", "127.0.0.1", "[::1]:8"]
    assert [_http.proxy_for(f"https://{host}") for host in hosts] == [served.url, *[None] * 4]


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


def of_pairs(*given, **named):
    return Judge(Server("http://localhost", "vllm"), *given, pairs=True, **named)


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
        ("need values", lambda: Judge(Server("http://localhost", "vllm"), ["A", "B"], "")),
        ("1 if the first", lambda: of_pairs(["Yes", "No"], "{first}{second}")),
        ("shares of the win", lambda: of_pairs(["A", "B"], "{first}{second}", values=[1, -1])),
        ("must show both", lambda: of_pairs(["A", "B"], "{first}{completion}")),
        ("pass a key as api_key", lambda: Server("me:secret@localhost", "vllm")),
        ("has 'top_p'", lambda: Server("http://localhost", "vllm", extra_body={"top_p": 0.8})),
        ("has 'stream'", lambda: Server("http://localhost", "openai", extra_body={"stream": 1})),
        (r"is servers\.Server", lambda: Trac("http://localhost")),
    ],
)
def test_refusals_name_their_cause(words, action):
    with pytest.raises((ValueError, TypeError), match=words):
        action()
