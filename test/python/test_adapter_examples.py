"""examples/two_adapters.py and forked_tree.py, on tiny random models."""

import re

import forked_tree
import pytest
import tiny
import torch
import two_adapters
from adapters import Adapter, Node, backbone

from calibrant import advantage, tree

HYBRID = {
    "family": "Qwen3_5Text",
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 8,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 4,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
PROMPT = [2, 3, 3, 4, 5]


@pytest.fixture
def tokenizer():
    made = tiny.tokenizer()
    made.add_tokens([*"0123456789+", " Yes", " No"])
    made.chat_template = "{{ messages[-1].content }}"
    return made


@pytest.fixture(params=[{}, HYBRID], ids=["attention", "hybrid"])
def model(request, tokenizer):
    made = tiny.rotary_model(vocab_size=len(tokenizer), **request.param).eval()
    for name, weight in made.named_parameters():
        if name.endswith("A_log"):  # or the recurrent state would fade within a token
            weight.data.fill_(-3)
    return made


@pytest.fixture
def folder(model, tokenizer, tmp_path):
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    return str(tmp_path)


@pytest.fixture
def grown(model, tokenizer, monkeypatch):
    """A deep tree, whose simulated judge goes by the last letter."""

    def verdict(text):
        value = ord((text or "a")[-1]) % 5 / 4
        return tree.Verdict(value, sound=value)

    for name, value in {"verdict": verdict, "NODE_TOKENS": 3, "EXPANSIONS": 7}.items():
        monkeypatch.setattr(forked_tree, name, value)
    policy = Adapter(model, "policy")
    for weight in policy.weights:
        weight.data.normal_(std=0.1)
    return policy, *forked_tree.grow(policy, tokenizer, PROMPT, "7")


def fresh_logits(model, nodes, number, parent):
    tokens = torch.tensor([nodes[number].tokens])
    return model(tokens, use_cache=False).logits[0, len(nodes[parent].tokens) - 1 : -1]


def test_each_node_has_the_logits_of_a_fresh_pass(grown):
    policy, search, nodes = grown
    parents = search.columns()["parent"]
    for number, parent in enumerate(parents):
        wanted = fresh_logits(policy.model, nodes, number, parent)
        torch.testing.assert_close(nodes[number].logits, wanted, atol=2e-5, rtol=0)
    # The tree is deep, several nodes were forked from one cache, and some ended early.
    assert max(len(node.tokens) for node in nodes.values()) >= len(PROMPT) + 9
    assert len({id(nodes[parent].cache) for parent in parents}) < len(set(parents))
    assert any(len(nodes[number].logits) < 3 for number in range(len(parents)))
    pruned = set(filter(search.pruned, range(len(parents))))
    assert pruned and not pruned & set(parents)


def test_a_node_that_ended_early_can_be_forked(grown):
    policy, _, nodes = grown
    ended = min((nodes[each] for each in range(len(nodes) - 1)), key=lambda node: len(node.logits))
    pair = [ended, *policy.branch(ended, 1, 2, end=-1)]
    wanted = fresh_logits(policy.model, pair, 1, 0)
    torch.testing.assert_close(pair[1].logits, wanted, atol=2e-5, rtol=0)


def test_each_node_is_trained_once_with_its_own_advantage(grown):
    policy, search, nodes = grown
    columns, losses = search.columns(), []
    policy.descend = losses.append
    forked_tree.train(policy, search, nodes)
    by_node = advantage.siblings(groups=len(nodes) - 1, **columns).advantages
    terms = []
    for number, parent in enumerate(columns["parent"]):
        own = nodes[number].tokens[len(nodes[parent].tokens) :]
        logprobs = fresh_logits(policy.model, nodes, number, parent).log_softmax(-1)
        terms.append(-float(by_node[number]) * logprobs[range(len(own)), own])
    wanted = torch.autograd.grad(torch.cat(terms).mean(), policy.weights)
    assert max(each.abs().max() for each in wanted) > 0.01
    torch.testing.assert_close(torch.autograd.grad(losses[0], policy.weights), wanted)


@pytest.mark.parametrize(
    ("text", "value"), [("12 + 30 = 4", 0.5), ("12 + 30 = 42.", 1), ("12 + 30 = 43.", 0)]
)
def test_the_rule_waits_for_a_whole_equation(text, value):
    assert forked_tree.verdict(text)[:2] == (value, value)


def test_the_tree_example_counts_the_tokens_that_it_reads(folder, monkeypatch, capsys):
    """With nodes of one token, an expansion reads one token, but the first reads the prompt."""
    monkeypatch.setattr(forked_tree, "NODE_TOKENS", 1)
    forked_tree.main(["--model", folder, "--steps", "2"])
    last = capsys.readouterr().out.splitlines()[-1]
    total = {name: int(size) for size, name in re.findall(r"(\d+) ([a-z ]+)", last)}
    prompts = sum(len(forked_tree.problem(seed)["prompt"][-1]["content"]) for seed in range(2))
    assert (total["nodes"], total["leaves"]) == (24, 18)
    assert total["tokens to grow"] == prompts + 6
    assert total["to sample each leaf apart"] - total["with only the prompt shared"] == 8 * prompts


@pytest.mark.parametrize("model", [{"family": "Granite", "logits_scaling": 8}], indirect=True)
def test_scaled_logits_are_refused(folder):
    with pytest.raises(ValueError, match="scales or caps its logits"):
        backbone(folder)


@pytest.mark.parametrize("model", [{}], indirect=True)
def test_an_adapter_learns_though_another_ran_after_it(model):
    policy, judge = Adapter(model, "policy"), Adapter(model, "judge")
    loss = policy.hidden([PROMPT]).sum()
    judge.hidden([PROMPT])
    policy.descend(loss)
    assert policy.weights[-1].any() and not judge.weights[-1].any()  # both started at 0


@pytest.mark.parametrize("model", [{}], indirect=True)
def test_a_sum_is_right_whatever_line_follows_it(model, tokenizer):
    tokenizer.add_tokens(["\n"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    policy, judge = Adapter(model, "policy"), Adapter(model, "judge")
    replies = tokenizer(["59", "59\n21", "590", "."]).input_ids
    policy.branch = lambda parent, *_: [Node(parent.tokens + reply) for reply in replies]
    assert two_adapters.step(policy, judge, tokenizer, [(34, 25)])["reward"].tolist() == [
        1,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("model", [{"family": "Phi"}], indirect=True)
def test_the_judge_scores_before_it_learns_and_leaves_the_policy_alone(model, tokenizer):
    model.lm_head.bias.data.normal_()
    texts, right = ["1+1=2", "1+11=3"], torch.tensor([1.0, 0.0])
    options = tokenizer.convert_tokens_to_ids(two_adapters.OPTIONS)
    rows = [tokenizer.encode(two_adapters.QUESTION.format(text)) for text in texts]
    with torch.no_grad():
        logits = torch.stack([model(torch.tensor([row])).logits[0, -1, options] for row in rows])
    policy, judge = Adapter(model, "policy"), Adapter(model, "judge")
    for weight in policy.weights:
        weight.data.normal_(std=0.1)
    before = policy.hidden(rows)

    said = [two_adapters.score_then_learn(judge, tokenizer, texts, right) for _ in range(4)]
    torch.testing.assert_close(said[0], logits.softmax(-1)[:, 0])
    assert (said[-1] - right).square().sum() < (said[0] - right).square().sum()
    torch.testing.assert_close(two_adapters.score_frozen(judge, tokenizer, texts), said[0])
    assert torch.equal(policy.hidden(rows), before)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("model", [{}], indirect=True)
def test_one_backbone_trains_as_two_models_do(folder, monkeypatch):
    made = []

    def remembered(*arguments):
        made.append(Adapter(*arguments))
        return made[-1]

    monkeypatch.setattr(two_adapters, "Adapter", remembered)
    for flags in ([], ["--separate"]):
        two_adapters.main(["--model", folder, "--steps", "2", "--prompts", "2", *flags])
    assert made[0].model is made[1].model and made[2].model is not made[3].model
    for shared, separate in zip(made[:2], made[2:], strict=True):
        torch.testing.assert_close(shared.weights, separate.weights, atol=0, rtol=0)
        assert shared.weights[-1].any()  # it started at 0


def test_the_base_rate_knows_only_earlier_steps(capsys):
    """It says 1/2 and then 3/8, where a quarter are right."""
    right = torch.tensor([1.0, 0, 0, 0]).repeat(2, 10)
    two_adapters.report({"reward": right, "frozen": 1 - right, "learning": right})
    found = dict(re.findall(r"(.+) brier (\S+)", capsys.readouterr().out))
    assert found == {"frozen": "1.000", "learning": "0.000", "base rate": "0.227"}
