"""Trains a chat model on word problems: by RLPR, by TRAC, or on three cheap reward functions.

Run it again after a kill, and it goes on from its last checkpoint.
"""

import argparse
import random
import re
from pathlib import Path
from typing import Any

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from calibrant.servers import Server
from calibrant.trl import Audit, CalibrantTrainer, Mixed, Rlpr, Teacher, Trac, shadow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CUE, TOKENS = "The answer is", 24


def ask(dice: random.Random) -> tuple[str, int, int]:
    name, thing = dice.choice(["Ada", "Ben", "Cy"]), dice.choice(["apples", "pens", "coins"])
    had, more = dice.randint(12, 59), dice.randint(12, 39)
    return f"{name} has {had} {thing} and gets {more} more. How many now?", had, more


def problem(seed: int) -> dict[str, Any]:
    dice = random.Random(seed)
    messages = []
    for question, had, more in (ask(dice), ask(dice)):  # two worked examples show the form
        answer = f"{had} + {more} = {had + more}. {CUE} {had + more}."
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": answer},
        ]
    question, had, more = ask(dice)
    return {
        "prompt": [*messages, {"role": "user", "content": question}],
        "reference": str(had + more),
    }


def correct(completions: list[Any], reference: list[str], **_: Any) -> list[float]:
    answers = [re.findall(rf"{CUE} (\d+)", reply[0]["content"]) for reply in completions]
    return [float(found == [right]) for found, right in zip(answers, reference, strict=True)]


def last_digit(completions: list[Any], reference: list[str], **_: Any) -> list[float]:
    digits = [re.findall(r"\d", reply[0]["content"])[-1:] for reply in completions]
    return [float(found == [right[-1]]) for found, right in zip(digits, reference, strict=True)]


def in_form(completions: list[Any], **_: Any) -> list[float]:
    return [float(CUE in reply[0]["content"]) for reply in completions]


def brief(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [1 - len(ids) / TOKENS for ids in completion_ids]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoints and the trained model")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--teacher", help="the URL of a llama-server with the model's tokenizer")
    how.add_argument("--shadow", action="store_true", help="audits the stock trainer's rewards")
    how.add_argument("--mix", help="trains on the mix that an audit of such a run saved")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--prompts", type=int, default=2, help="in a step, each with 4 rollouts")
    given = parser.parse_args(arguments)

    # Requests side by side would change the rounding of the server's log-probs.
    teacher = given.teacher and Teacher(Server(given.teacher, "llama.cpp", concurrency=1))
    config = GRPOConfig(
        str(given.folder),
        max_steps=given.steps,
        per_device_train_batch_size=4 * given.prompts,
        num_generations=4,
        max_completion_length=TOKENS,
        learning_rate=1e-5,
        pad_to_multiple_of=None,
        gradient_checkpointing=False,
        bf16=False,
        dataloader_pin_memory=False,  # the loader holds only text
        logging_steps=1,
        save_steps=1,
        save_total_limit=2,
        report_to="none",
    )
    dataset = Dataset.from_list([problem(seed) for seed in range(1000)])
    cheap = [last_digit, in_form, brief]
    audit = Audit(verifier=correct, share=0.75, texts=True)
    if given.shadow:
        trainer = GRPOTrainer(given.model, cheap, config, dataset)
        shadow(trainer, audit)
    elif given.mix:
        mixed = Mixed(given.mix)
        trainer = CalibrantTrainer(given.model, cheap, config, dataset, method=mixed, audit=audit)
    else:
        method = Trac(teacher) if teacher else Rlpr(CUE)
        trainer = CalibrantTrainer(given.model, correct, config, dataset, method=method)
    # A checkpoint is whole once it has this file, which is written last.
    whole = [str(path.parent) for path in given.folder.glob("checkpoint-*/trainer_state.json")]
    trainer.train(max(whole, key=lambda path: int(path.rpartition("-")[2]), default=None))
    trainer.save_model()


if __name__ == "__main__":
    main()
