"""Grows, prunes and trains on a tree for each word problem, and forks the cache at every node.

The model may be a hybrid, such as Qwen3.5, whose cache also holds recurrent states.
"""

import argparse
import re
from collections import Counter
from typing import Any

import torch
from adapters import Adapter, Node, backbone, padded
from sample_rollouts import positive
from transformers import AutoTokenizer
from word_problems import MODEL, TOKENS, correct, problem

from calibrant import advantage, tree

CHILDREN, NODE_TOKENS, EXPANSIONS = 3, 12, 4


def verdict(text: str) -> tree.Verdict:
    """A rule stands in for a judge: it checks each whole equation, and is unsure before one."""
    equations = re.findall(r"(\d+) \+ (\d+) = (\d+)\D", text)
    holds = all(int(left) + int(right) == int(total) for left, right, total in equations)
    value = float(holds) if equations else 0.5
    return tree.Verdict(value, sound=value)


def grow(
    policy: Adapter, tokenizer: Any, prompt: list[int], reference: str
) -> tuple[tree.Search, dict[int, Node]]:
    search, nodes, end = tree.Search(), {tree.TOP: Node(prompt)}, tokenizer.eos_token_id
    chosen = [tree.TOP]
    for _ in range(EXPANSIONS):
        children = policy.branch(nodes[chosen[0]], CHILDREN, NODE_TOKENS, end)
        replies = [child.tokens[len(prompt) :] for child in children]
        texts = tokenizer.batch_decode(replies, skip_special_tokens=True)
        numbers = search.expand(chosen[0], [verdict(text) for text in texts])
        nodes.update(zip(numbers, children, strict=True))
        for number, reply, text in zip(numbers, replies, texts, strict=True):
            if reply[-1] == end or len(reply) >= TOKENS:
                search.finish(number, correct([[{"content": text}]], [reference])[0])
        if not (chosen := search.select()):
            break
    return search, nodes


def train(policy: Adapter, search: tree.Search, nodes: dict[int, Node]) -> list[list[int]]:
    """Each leaf's path is a row, and each node is trained in only one. Returns the rows."""
    columns = search.columns()
    lengths = [len(nodes[number].logits) for number in range(len(columns["parent"]))]
    by_node = advantage.siblings(groups=len(lengths), **columns).advantages
    laid, start = tree.lay_out(columns["parent"], lengths), len(nodes[tree.TOP].tokens)
    rows = [nodes[leaf].tokens for leaf in laid.leaves]
    mask = padded(
        [
            [int(position >= start + first) for position in range(len(row))]
            for row, first in zip(rows, laid.first_trained, strict=True)
        ]
    )
    by_token = advantage.onto_tokens(
        by_node[laid.turn_node],
        mask.numpy(),
        turn_offsets=laid.turn_offsets,
        turn_begin=start + laid.turn_begin,
        turn_end=start + laid.turn_end,
    )
    policy.reinforce(rows, by_token.advantages, mask)
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--steps", type=positive, default=4, help="each on one prompt's tree")
    given = parser.parse_args(arguments)

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    policy = Adapter(backbone(given.model), "policy")
    total = Counter[str]()

    def count(_: Any, inputs: tuple[torch.Tensor]) -> None:
        total["to train" if torch.is_grad_enabled() else "tokens to grow"] += inputs[0].numel()

    policy.model.get_input_embeddings().register_forward_pre_hook(count)
    for number in range(given.steps):
        asked = problem(number)
        prompt = tokenizer.apply_chat_template(asked["prompt"], add_generation_prompt=True)
        search, nodes = grow(policy, tokenizer, prompt.input_ids, asked["reference"])
        rows = train(policy, search, nodes)
        # What sampling the same leaves would have read. A last token is drawn, but never read.
        apart = sum(len(row) - 1 for row in rows)
        total["to sample each leaf apart"] += apart
        total["with only the prompt shared"] += apart - (len(rows) - 1) * len(prompt.input_ids)
        total["nodes"] += len(nodes) - 1
        total["pruned"] += sum(search.pruned(node) for node in range(len(nodes) - 1))
        total["leaves"] += len(rows)
        total["right"] += sum(reward == 1 for reward in search.columns()["reward"])
        print(f"to step {number}:", ", ".join(f"{size} {name}" for name, size in total.items()))


if __name__ == "__main__":
    main()
