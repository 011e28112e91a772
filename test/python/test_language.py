"""The experiments on language models, each for a few steps of a tiny one."""

import random

import pytest
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from language import memory
from language.forest import Forest
from language.judge import Judge
from language.methods import NAMES, Comparison
from language.policy import TEST, Policy
from language.prefixes import Prefixes
from language.protocol import Protocol
from language.pruning import Pruning
from language.task import Task, verifier

WORDS = ["cup", "pen", "hat", "bed"]
TASK = Task(WORDS, given=1, wanted=3)
PLAN = Protocol(steps=20, prompts_per_step=4, rates=[5e-3], seeds=1)


def pretrained(folder, slips):
    """Has read solutions in which the share `slips` of the completions are random."""
    pieces = ["<end>", ".", " yes", " no", *(f" {word}" for word in WORDS)]
    core = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "<end>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r" \w+|."), "isolated")
    core.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    torch.manual_seed(0)
    dice = random.Random(0)
    sizes = {"n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.15}
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=len(pieces), bos_token_id=0, eos_token_id=0, **sizes)
    ).eval()

    def text(problem):
        random_words = "".join(f" {word}" for word in dice.choices(WORDS, k=TASK.wanted))
        written = random_words if dice.random() < slips else problem["solution"]
        # Half of the slips are copied again, so that a draft bears on what RLPR scores after it.
        again = (
            random_words if dice.random() < 0.5 and written == random_words else problem["solution"]
        )
        return f"{problem['prompt']}{written}.{problem['prompt'].split('.')[1]}{again}"

    policy = Policy(model, tokenizer, TASK)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for step in range(250):
        optimizer.zero_grad()
        rows = policy.encode(map(text, TASK.problems(32, step)))
        model(rows, labels=rows).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield pretrained(tmp_path_factory.mktemp("student"), slips=0.7)
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def student(folder):
    return Policy.load(folder, TASK)


@pytest.fixture(scope="module")
def comparison(student, tmp_path_factory):
    teacher = Policy.load(pretrained(tmp_path_factory.mktemp("teacher"), slips=0.1), TASK)
    return Comparison(student, teacher, PLAN)


@pytest.fixture(scope="module")
def pruning(student):
    judge = Judge(student.with_adapter(0))
    judge.learn(300, rate=5e-3)
    return Pruning(student, PLAN, judge)


def test_the_solution_finishes_the_list():
    for problem in Task().problems(20, 0):
        first, second = (problem["prompt"] + problem["solution"]).split(".")
        assert first == second == problem["reference"]
    assert verifier([" a b", " a", " a b c"], [" a b"] * 3) == [1, 0, 0]


def test_cached_prefixes_give_the_logits_of_a_whole_pass(student):
    rows = Prefixes(student.model, "default", student.prompts(TASK.problems(3, 0)))
    rows.branch(2)
    rows.sample(2)
    rows.keep(torch.tensor([5, 0, 3]))
    torch.testing.assert_close(rows.logits(), student.model(rows.ids).logits[:, -1])


@pytest.mark.parametrize("name", NAMES)
def test_the_policy_learns_through_trl(comparison, name):
    policy, seen = comparison.train(name, PLAN.rates[0], 1)
    assert policy.accuracy(TEST, 200) > comparison.student.accuracy(TEST, 200) + 0.1
    assert seen["group_auroc"] > 0.7


def test_the_judge_learns_and_its_pruning_saves_tokens(pruning):
    assert pruning.judge.auroc_by_token(200)[-1] > 0.7
    flat, whole, blind, judged = (
        pruning.search(sampling, 1) for sampling in ("flat", "unpruned", "shuffled", "judged")
    )
    assert (flat["sampled"], whole["sampled"]) == (8 * 3, 2 + 4 + 8)
    assert judged["sampled"] < whole["sampled"]
    assert judged["right"] > blind["right"]


@pytest.mark.parametrize("sampling", ["flat", "judged"])
def test_the_policy_learns_from_trees(pruning, sampling):
    policy, _ = pruning.train(sampling, PLAN.rates[0], 1)
    assert policy.accuracy(TEST, 200) > pruning.student.accuracy(TEST, 200) + 0.1


def test_the_policy_gradient_leaves_the_judge_alone(pruning):
    model = pruning.judge.policy.model
    model.zero_grad()
    Forest(pruning.judge, TASK.problems(4, 0), "judged").loss().backward()
    moved = [name for name, weights in model.named_parameters() if weights.grad is not None]
    assert moved
    assert all(".default." in name for name in moved)


def test_one_backbone_saves_the_weights_of_a_model(folder, student):
    backbone = sum(weights.nbytes for weights in student.model.parameters())
    assert memory.measure(folder, TASK, 2)[0] - memory.measure(folder, TASK, 1)[0] == backbone
