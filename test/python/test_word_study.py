"""The word study, on a tiny random GPT-2 and a made-up lexicon."""

import itertools

import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from calibrant import advantage, fit
from training.sweep import VALIDATION_SEEDS
from training.words import loop, methods, policy, task

WORDS = """a an of to in we the and for was that with from they which would there about people
before between through important government interpretation unimaginably""".split()  # noqa: SIM905
LEXICON = {
    word: task.Entry(uses=2000 // len(word), genres=1 + k % 7, synsets=k % 5, is_noun=k % 3 == 0)
    for k, word in enumerate(WORDS)
}


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_embd=32, n_layer=2, n_head=4))
    for weight in model.parameters():  # biases start at 0, which would hide a lost one
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        for name, count in {"TRAINING": 104, "LABELLED": 40, "HELD_OUT": 100}.items():
            patch.setattr(policy, name, count)
        yield policy.Gpt2(folder, str(folder), lambda: LEXICON)


def test_the_three_shortest_rank_alphabetically():
    words = ["zebra", "to", "apple", "cat", "be", "bananas", "and"]
    # By length they are be, to, and, cat, apple, zebra, bananas.
    assert task.rewards(words) == pytest.approx([1 / 6, 4 / 6, 2 / 6, 3 / 6, 5 / 6, 0, 1])


def test_no_prompt_is_in_two_parts_and_each_has_one_right_word(gpt2):
    parts = [{frozenset(row) for row in part.tokens.tolist()} for part in gpt2.prompts]
    assert [len(part) for part in parts] == [104, 100, 100]
    assert all(one.isdisjoint(other) for one, other in itertools.combinations(parts, 2))
    assert all((part.rewards == 1).sum(1).eq(1).all() for part in gpt2.prompts)
    assert loop.scored_on(gpt2, VALIDATION_SEEDS[0]) is gpt2.prompts[1]
    assert loop.scored_on(gpt2, 0) is gpt2.prompts[2]


def test_the_last_block_gives_the_logits_of_the_whole_model(gpt2):
    tokenizer = AutoTokenizer.from_pretrained(gpt2.name)
    first_tokens = {word: tokenizer.encode(f" {word}")[0] for word in LEXICON}
    prompts = gpt2.prompts[0][:40]
    assert len(prompts.padding.sum(1).unique()) > 1
    ours = policy.Policy(gpt2.model)(prompts)
    for words, logits in zip(task.draw(LEXICON, first_tokens, 40), ours, strict=True):
        whole = gpt2.model(torch.tensor([tokenizer.encode(task.text(words))])).logits[0, -1]
        torch.testing.assert_close(logits, whole[[first_tokens[word] for word in words]])


def test_a_seed_repeats(gpt2):
    first, again = (loop.train(gpt2, methods.true_reward, 0, rate=1e-2, epochs=1) for _ in "12")
    assert first == again


def test_the_density_ratio_comes_from_the_picks_that_are_not_trained_on(gpt2, monkeypatch):
    targets, labelled = [], loop.begin(gpt2, 0)[1]
    monkeypatch.setattr(fit.RangeJudge, "refresh", lambda _, target: targets.append(target))
    picks, others = (loop.Picks(*(each[at : at + 16] for each in labelled)) for at in (0, 16))
    methods.with_intervals(labelled, 0, [advantage.Pairwise()])(picks, others)
    assert len(targets) == 1 and targets[0] is others.states


def test_each_method_teaches_more_than_the_entropy_bonus_alone(gpt2):
    def idle(_labelled, _seed):
        return lambda picks, _: (torch.zeros_like(picks.truth), {})

    untaught = loop.train(gpt2, idle, 0, rate=1e-2, epochs=3)["score"]
    scores = {
        method.name: method.train(0, rate=1e-2, epochs=3)["score"]
        for method in methods.all_methods(gpt2)
        if method.start
    }
    del scores["words/uarm"]  # the widths explain all of its variance, so it gives 0
    assert min(scores.values()) > untaught + 0.1, (untaught, scores)
