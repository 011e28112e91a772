"""Samples rollouts from a small language model, and saves all that TRAC and RLPR read.

The task is recall: given two facts and a question, repeat the fact that matters, then answer.
The output directory gets rollouts.jsonl, and the raw logits in student.safetensors and
teacher.safetensors, where row t predicts token t of the lines in order.
"""

import argparse
import json
import random
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

COLOURS = ["red", "blue", "green", "black", "white", "yellow"]
THINGS = ["ball", "hat", "car", "book", "cup", "bike"]
ANSWER_CUE = " so it is"
WELL_FORMED = re.compile(rf".*{ANSWER_CUE} (\w+)\n")
LONGEST_RESPONSE = 11
WORKED_EXAMPLES = 5
OUTPUTS = ["rollouts.jsonl", "student.safetensors", "teacher.safetensors"]


@dataclass(frozen=True)
class Problem:
    question: str
    reasoning: str
    answer: str


def make_problem(rng: random.Random) -> Problem:
    owned = list(zip(rng.sample(COLOURS, 2), rng.sample(THINGS, 2), strict=True))
    facts = " and ".join(f"a {colour} {thing}" for colour, thing in owned)
    colour, thing = rng.choice(owned)
    question = f"I have {facts}. What color is my {thing}?"
    return Problem(question, f" You said {colour} {thing},", colour)


def make_prompt(shown: list[Problem], problem: Problem) -> str:
    solved = [f"{p.question}{p.reasoning}{ANSWER_CUE} {p.answer}\n" for p in shown]
    return f"{''.join(solved)}{problem.question}"


def answer_of(response: str) -> str | None:
    match = WELL_FORMED.fullmatch(response)
    return match.group(1) if match else None


class LanguageModel:
    def __init__(self, name: str) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self.network: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def sample(self, prompt: list[int], count: int) -> list[list[int]]:
        """Draws from the plain softmax, so that the scores describe the sampling policy."""
        inputs = torch.tensor([prompt] * count)
        drawn = self.network.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=True,
            temperature=1.0,
            top_k=0,
            top_p=1.0,
            repetition_penalty=1.0,
            max_new_tokens=LONGEST_RESPONSE,
            pad_token_id=self.tokenizer.eos_token_id,
        )
        return [self.first_line(row) for row in drawn[:, len(prompt) :].tolist()]

    def first_line(self, tokens: list[int]) -> list[int]:
        for position, token in enumerate(tokens):
            if token == self.tokenizer.eos_token_id or "\n" in self.decode([token]):
                return tokens[: position + 1]
        return tokens

    def logits(self, context: list[int], tokens: list[int]) -> torch.Tensor:
        """Row t predicts tokens[t]."""
        inputs = torch.tensor([context + tokens[:-1]])
        rows: torch.Tensor = self.network(inputs, logits_to_keep=len(tokens)).logits[0]
        return rows


def rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 6) for value in values.tolist()]


def logprobs(logits: torch.Tensor, tokens: list[int]) -> list[float]:
    return rounded(logits.double().log_softmax(-1)[range(len(tokens)), tokens])


def entropy(logits: torch.Tensor) -> list[float]:
    return rounded(torch.special.entr(logits.double().softmax(-1)).sum(-1))


def score_reference(model: LanguageModel, context: str, answer: str) -> list[float]:
    reference = model.encode(f" {answer}")
    return logprobs(model.logits(model.encode(context + ANSWER_CUE), reference), reference)


@dataclass
class Rollout:
    fields: dict[str, Any]
    student_logits: torch.Tensor
    teacher_logits: torch.Tensor


def sample_group(
    student: LanguageModel, teacher: LanguageModel, prompt: str, problem: Problem, size: int
) -> list[Rollout]:
    context = student.encode(prompt)
    attempts = [answer_of(teacher.decode(tokens)) for tokens in teacher.sample(context, size)]
    baseline = score_reference(student, prompt, problem.answer)
    group = []
    for tokens in student.sample(context, size):
        response = student.decode(tokens)
        reasoning = response.split(ANSWER_CUE)[0].rstrip("\n")
        own, taught = student.logits(context, tokens), teacher.logits(context, tokens)
        fields = {
            "question": problem.question,
            "token_text": [student.decode([token]) for token in tokens],
            "tokens": tokens,
            "reward": int(answer_of(response) == problem.answer),
            "format_ok": answer_of(response) is not None,
            "teacher_pass_rate": attempts.count(problem.answer) / size,
            "logprobs": logprobs(own, tokens),
            "teacher_logprobs": logprobs(taught, tokens),
            "teacher_entropy": entropy(taught),
            "reference_logprobs": score_reference(student, prompt + reasoning, problem.answer),
            "baseline_logprobs": baseline,
        }
        group.append(Rollout(fields, own, taught))
    return group


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--student", default="distilbert/distilgpt2", help="a name or a path")
    parser.add_argument("--teacher", default="openai-community/gpt2", help="a name or a path")
    parser.add_argument("--prompts", type=positive, default=16)
    parser.add_argument("--group-size", type=positive, default=8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in OUTPUTS:
        if (arguments.directory / name).exists():
            parser.error(f"{arguments.directory / name} exists; choose another directory")
    return arguments


@torch.inference_mode()
def main() -> None:
    arguments = parse_arguments()
    student, teacher = LanguageModel(arguments.student), LanguageModel(arguments.teacher)
    if student.tokenizer.get_vocab() != teacher.tokenizer.get_vocab():
        sys.exit("the teacher scores the student's tokens, so the two must share a tokenizer")
    arguments.directory.mkdir(parents=True, exist_ok=True)

    rng = random.Random(arguments.seed)
    torch.manual_seed(arguments.seed)
    shown = [make_problem(rng) for _ in range(WORKED_EXAMPLES)]
    rollouts: list[Rollout] = []
    for number in range(arguments.prompts):
        problem = make_problem(rng)
        prompt = make_prompt(shown, problem)
        group = sample_group(student, teacher, prompt, problem, arguments.group_size)
        for rollout in group:
            rollout.fields = {"group": number, **rollout.fields}
        rollouts += group
        right = sum(rollout.fields["reward"] for rollout in group)
        print(f"prompt {number + 1}/{arguments.prompts}: {right} right", file=sys.stderr)

    lines, of_student, of_teacher = (arguments.directory / name for name in OUTPUTS)
    save_file({"logits": torch.cat([each.student_logits for each in rollouts])}, of_student)
    save_file({"logits": torch.cat([each.teacher_logits for each in rollouts])}, of_teacher)
    lines.write_text("".join(json.dumps(each.fields) + "\n" for each in rollouts))


if __name__ == "__main__":
    main()
