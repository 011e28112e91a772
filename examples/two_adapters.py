"""Trains a policy and its judge as two LoRAs on one model, on sums such as "34 + 25 =".

It ends with an audit of the judge as it learned, and of the same judge frozen.
"""

import argparse
import random
from typing import Any

import torch
from adapters import Adapter, Node, backbone, padded
from sample_rollouts import positive
from transformers import AutoTokenizer
from word_problems import MODEL, ask

from calibrant import metrics, recipes, reward

EXAMPLE = "21 + 13 = 34\n"  # without it, the default model is almost never right
QUESTION, OPTIONS = "{}\nIs that correct? Answer:", [" Yes", " No"]
GROUP, ANSWER_TOKENS = 4, 3  # a space and two digits


def option_logits(judge: Adapter, tokenizer: Any, texts: list[str]) -> torch.Tensor:
    """One forward pass, and only the options' rows of the head. Nothing is generated."""
    rows = tokenizer([QUESTION.format(text) for text in texts]).input_ids
    options = [only for (only,) in tokenizer(OPTIONS, add_special_tokens=False).input_ids]
    last = judge.hidden(rows)[range(len(rows)), [len(row) - 1 for row in rows]]
    head = judge.model.get_output_embeddings()
    return last @ head.weight[options].T + (0 if head.bias is None else head.bias[options])


def score_then_learn(
    judge: Adapter, tokenizer: Any, texts: list[str], right: torch.Tensor
) -> torch.Tensor:
    """The pass that gives the verdicts also gives the gradient, so none has seen its label."""
    logits = option_logits(judge, tokenizer, texts)
    margin = logits[:, 0] - logits[:, 1]
    log_loss = torch.nn.functional.binary_cross_entropy_with_logits(margin, right)
    judge.descend(log_loss + (margin.sigmoid() - right).square().mean())
    return reward.judge_reply(option_logits=logits.detach()).reward


@torch.no_grad()
def score_frozen(judge: Adapter, tokenizer: Any, texts: list[str]) -> torch.Tensor:
    judge.model.disable_adapters()
    logits = option_logits(judge, tokenizer, texts)
    judge.model.enable_adapters()
    return reward.judge_reply(option_logits=logits).reward


def step(
    policy: Adapter, judge: Adapter, tokenizer: Any, sums: list[tuple[int, int]]
) -> dict[str, torch.Tensor]:
    rows, trained, texts, verified = [], [], [], []
    for had, more in sums:
        prompt = tokenizer.encode(f"{EXAMPLE}{had} + {more} =")
        for node in policy.branch(Node(prompt), GROUP, ANSWER_TOKENS, tokenizer.eos_token_id):
            answer = node.tokens[len(prompt) :]
            rows.append(node.tokens)
            trained.append([0] * len(prompt) + [1] * len(answer))
            reply = tokenizer.decode(answer, skip_special_tokens=True)
            texts.append(f"{had} + {more} ={reply}")
            verified.append(float(reply.split()[:1] == [str(had + more)]))
    right = torch.tensor(verified)
    frozen = score_frozen(judge, tokenizer, texts)
    learning = score_then_learn(judge, tokenizer, texts, right)
    advantages = recipes.additive_judge(right, GROUP, judge=learning).advantages
    policy.reinforce(rows, advantages, padded(trained))
    return {"reward": right, "frozen": frozen, "learning": learning}


def report(scores: dict[str, torch.Tensor]) -> None:
    """Each is [steps, rollouts]. The base rate shows what can be learned without reading."""
    right = scores["reward"]
    by_step = right.mean(1, keepdim=True)
    # The mean of the earlier steps, and of a first guess of one half.
    so_far = (0.5 + by_step.cumsum(0) - by_step) / torch.ones_like(right).cumsum(0)
    judges = {"frozen": scores["frozen"], "learning": scores["learning"], "base rate": so_far}
    for name, said in judges.items():
        found = metrics.audit(said.ravel(), right.ravel(), GROUP, same_scale=True)
        for measure in ("ece", "brier", "group_auroc"):
            value = getattr(found, measure)
            form = "{:.3f} ({:.3f} to {:.3f})" if value.known else "needs more steps"
            print(name, measure, form.format(*value))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--steps", type=positive, default=24)
    parser.add_argument("--prompts", type=positive, default=4, help="in a step, of 4 rollouts each")
    parser.add_argument("--separate", action="store_true", help="gives the judge its own model")
    given = parser.parse_args(arguments)

    tokenizer, model = AutoTokenizer.from_pretrained(given.model), backbone(given.model)
    judges_model = backbone(given.model) if given.separate else model
    torch.manual_seed(0)
    policy, judge = Adapter(model, "policy"), Adapter(judges_model, "judge")
    dice, steps = random.Random(0), []
    for number in range(given.steps):
        steps.append(step(policy, judge, tokenizer, [ask(dice)[1:] for _ in range(given.prompts)]))
        print(f"step {number}: {steps[-1]['reward'].mean():.0%} right")
    report({name: torch.stack([each[name] for each in steps]) for name in steps[0]})
    weights = {*model.parameters(), *judges_model.parameters()}
    print(f"weights: {sum(each.nbytes for each in weights) / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
