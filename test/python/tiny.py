"""A language model small enough to train in a test, with one token a character."""

import torch
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig

LETTERS = "_.abc="
PROMPTS = ["a=", "bb=", "cab=", "c="]


def tokenizer():
    core = Tokenizer(
        models.WordLevel({letter: i for i, letter in enumerate(LETTERS)}, unk_token="_")
    )
    core.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    core.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="_", eos_token=".", padding_side="left"
    )


def model(seed=0):
    torch.manual_seed(seed)
    config = GPT2Config(
        vocab_size=len(LETTERS),
        n_positions=32,
        n_embd=16,
        n_layer=1,
        n_head=2,
        initializer_range=0.2,
        bos_token_id=1,
        eos_token_id=1,
        pad_token_id=0,
        resid_pdrop=0,
        embd_pdrop=0,
        attn_pdrop=0,
    )
    return GPT2LMHeadModel(config)


def share_of_a(completions, **_):
    return [text.count("a") / 6 for text in completions]


def arguments(folder, **changed):
    settings = {
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 2,
        "num_generations": 4,
        "max_completion_length": 6,
        "max_steps": 3,
        "learning_rate": 0.01,
        "lr_scheduler_type": "constant",
        "temperature": 0.8,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "report_to": "none",
        "disable_tqdm": True,
    }
    rows = {
        "prompt": PROMPTS,
        "reference": ["a", "ab", "b", "cc"],
        "teacher_pass_rate": [1, 0.5, 0.25, 0],
    }
    return {
        "model": model(),
        "processing_class": tokenizer(),
        "train_dataset": Dataset.from_dict(rows),
        "args": GRPOConfig(output_dir=str(folder), **settings | changed),
    }
