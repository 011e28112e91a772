"""Replies written in the shapes of vLLM, SGLang and OpenAI. No server is involved."""

from math import inf, log, nan
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose

from calibrant import recipes, reward, servers

SCALE = list("12345")
TOP = [("5", log(0.4)), (" 5", log(0.2)), ("4", log(0.3)), ("1", -9999)]


@pytest.mark.parametrize(
    "entry",
    [
        lambda token, value: (token, value),
        lambda token, value: (str(token), {"logprob": value}),
        lambda token, value: (token, SimpleNamespace(logprob=value)),
    ],
)
def test_vllm_finds_the_sampled_token(entry):
    reply = [
        None,
        dict([entry(5, -0.1), entry(9, -3)]),
        dict([entry(4, -0.2)]),
        dict([entry(1, -9999.0)]),
    ]
    assert_allclose(
        servers.vllm_teacher([7, 9, 4, 1], reply).teacher_logprobs, [nan, -3, -0.2, -inf]
    )
    with pytest.raises(ValueError, match="position 1 of the reply lacks token 4"):
        servers.vllm_teacher([9, 4, 1, 1], reply)
    with pytest.raises(ValueError, match="4 positions, but there are 3 tokens"):
        servers.vllm_teacher([9, 4, 1], reply)


def test_the_tail_is_one_bucket_and_the_sampled_token_counts_once():
    half, quarter = (log(0.5), 3, None), (log(0.25), 8, None)
    scores = servers.sglang_teacher(
        [7, 3, 8], [(None, 7, None), half, quarter], [None, [half, quarter], [half]]
    )
    assert_allclose(scores.teacher_logprobs, [nan, log(0.5), log(0.25)])
    assert_allclose(scores.teacher_entropy, [nan, 1.5 * log(2), 1.5 * log(2)])
    with pytest.raises(ValueError, match="has token 3, not 4"):
        servers.sglang_teacher([4], [half])


def test_outside_openais_top_20_is_missing():
    own = {"token": "a", "logprob": log(0.5)}
    scores = servers.openai_teacher(
        [{**own, "top_logprobs": [own]}, {"token": "b", "logprob": -9999.0, "top_logprobs": []}]
    )
    assert_allclose(scores.teacher_logprobs, [log(0.5), nan])
    assert_allclose(scores.teacher_entropy, [log(2), nan])


def test_a_server_teacher_and_a_cooler_student_are_refused():
    scores = servers.vllm_teacher([1, 1], [{1: -1.0}] * 2)._asdict()
    given = {
        "logprobs": [-1.0, -1.0],
        "offsets": [0, 1, 2],
        "teacher_pass_rate": [1, 1],
        "student_temperature": 0.5,
        **scores,
    }
    with pytest.raises(ValueError, match=r"temperature 0\.5 and the teacher at 1"):
        recipes.trac([1, 1], 2, **given)
    allowed = recipes.trac([1, 1], 2, allow_different_temperatures=True, **given)
    assert_allclose(allowed.advantages, [0, 0])


@pytest.mark.parametrize(
    "read",
    [
        lambda top: servers.openai_judge(
            SCALE, {"top_logprobs": [{"token": t, "logprob": x} for t, x in top]}
        ),
        lambda top: servers.vllm_judge(
            SCALE, {i: {"decoded_token": t, "logprob": x} for i, (t, x) in enumerate(top)}
        ),
        lambda top: servers.sglang_judge(SCALE, [(x, i, t) for i, (t, x) in enumerate(top)]),
    ],
)
def test_spellings_add_up_and_no_score_is_missing(read):
    rows = [read(TOP), read([("Sorry", log(0.9)), ("1", log(0.008))])]
    assert_allclose(
        reward.judge_reply("score", option_probabilities=rows, lowest=1, highest=5).reward,
        [14 / 3, nan],
    )
    bounds = reward.partial_score(rows, lowest=1, highest=5)
    assert_allclose([bounds.lower, bounds.upper], [[4.3, nan], [4.7, nan]])


def test_with_no_top_list_the_rest_is_unknown():
    with pytest.raises(ValueError, match="no top list"):
        servers.openai_judge(
            ["Yes", "No"], {"token": "Yes", "logprob": log(0.6), "top_logprobs": []}
        )
    for scores in (
        servers.vllm_teacher([1], [{1: {"logprob": log(0.01), "rank": 9}}]),
        servers.sglang_teacher([1], [(log(0.01), 1, None)]),
        servers.openai_teacher([{"token": "a", "logprob": log(0.01), "top_logprobs": []}]),
    ):
        assert_allclose(scores[:2], [[log(0.01)], [nan]])


def test_sglang_calls_the_last_id_0():
    scores = servers.sglang_teacher(
        [99], [(log(0.5), 0, None)], [[(log(0.5), 99, None), (log(0.25), 0, None)]]
    )
    assert_allclose(scores[:2], [[log(0.5)], [1.5 * log(2)]])


def test_llama_cpp_has_one_entry_for_a_character():
    top = [
        {"id": 7, "token": "", "logprob": log(0.5)},
        {"id": 2, "token": "a", "logprob": log(0.25)},
    ]
    content = [{"id": 7, "token": "猫", "logprob": log(0.5), "top_logprobs": top}]
    assert_allclose(
        servers.openai_teacher(content, [5, 6, 7])[:2],
        [[nan, nan, log(0.5)], [nan, nan, 1.5 * log(2)]],
    )
    with pytest.raises(ValueError, match="each stand for several tokens; pass `tokens`"):
        servers.openai_teacher(content)


def test_a_marker_is_a_space_and_ten_is_not_one():
    top = [(log(0.3), 1, "ĠYes"), (log(0.2), 2, "▁yes"), (log(0.1), 3, "N")]
    assert_allclose(servers.sglang_judge(["Yes", "No"], top), [0.5, 0])
    scale, top = [str(each) for each in range(1, 11)], [(log(0.6), 1, "1"), (log(0.3), 9, "9")]
    with pytest.raises(ValueError, match="'1' may be the start of the option '10'"):
        servers.sglang_judge(scale, top)
    assert servers.sglang_judge(scale, top, single_tokens=True)[0] == pytest.approx(0.6)


def test_a_word_that_opens_a_sentence_is_no_verdict():
    options = ["Correct", "Incorrect"]
    assert_allclose(servers.sglang_judge(options, [(log(0.6), 1, "I"), (-1, 2, "Correct")]), [0, 0])
    with pytest.raises(ValueError, match="may be the start of the option 'Incorrect'"):
        servers.sglang_judge(options, [(log(0.6), 1, "Inc"), (-1, 2, "Correct")])


@pytest.mark.parametrize(
    ("token", "p", "wanted"), [("Yes", 0.1, [0.1, 0.5]), ("No", 0.5, [0, 0.5])]
)
def test_a_judges_sampled_token_counts_once(token, p, wanted):
    top = [{"token": "No", "logprob": log(0.5)}, {"token": "The", "logprob": log(0.3)}]
    position = {"token": token, "logprob": log(p), "top_logprobs": top}
    assert_allclose(servers.openai_judge(["Yes", "No"], position), wanted)
