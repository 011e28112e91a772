"""A language model small enough to train in a test, with one token a character."""

import numpy as np
import torch
import transformers
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig

from calibrant import objective
from calibrant.servers import Judge, Server
from calibrant.trl import CalibrantTrainer, Trac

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


def starting_tokenizer():
    """It starts each text with c."""
    made = tokenizer()
    made.bos_token = "c"
    made.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "c $A", special_tokens=[("c", 4)]
    )
    return made


def model(seed=0, vocabulary=6):
    torch.manual_seed(seed)
    config = GPT2Config(
        vocab_size=vocabulary,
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


def rotary_model(family="Llama", **own):
    """For comparisons with stock TRL, whose log-probs of GPT-2 depend on the batch's padding."""
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 6,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
    }
    config = getattr(transformers, f"{family}Config")(
        **sizes | own, initializer_range=0.2, eos_token_id=1, bos_token_id=1, pad_token_id=0
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def vision_model(text_config):
    torch.manual_seed(0)
    vision = transformers.CLIPVisionConfig(
        hidden_size=4,
        intermediate_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        image_size=4,
        patch_size=2,
    )
    config = transformers.LlavaNextConfig(vision_config=vision, text_config=text_config)
    return transformers.LlavaNextForConditionalGeneration(config)


def share_of_a(completions, **_):
    return [text.count("a") / 6 for text in completions]


class LongerWins(Judge):
    """A simulated judge of pairs, which asks no server."""

    def __init__(self):
        super().__init__(Server("http://localhost", "vllm"), [1, 2], "{first}|{second}", pairs=True)

    def probabilities(self, questions):
        sizes = np.array([[len(text) + 1 for text in each.split("|")] for each in questions])
        return sizes / sizes.sum(axis=1, keepdims=True)


def arguments(folder, pass_rates=(1, 0.5, 0.25, 0), **changed):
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
        "teacher_pass_rate": list(pass_rates or [None] * 4),
        "unknown_rate": [None] * 4,
    }
    return {
        "model": model(),
        "processing_class": tokenizer(),
        "train_dataset": Dataset.from_dict(rows),
        "args": GRPOConfig(output_dir=str(folder), **settings | changed),
    }


def weights(trainer):
    return torch.cat([parameter.detach().ravel() for parameter in trainer.model.parameters()])


def one_generation(trainer):
    torch.manual_seed(5)
    trainer.model.train()
    rows = [dict(row) for row in trainer.train_dataset for _ in range(4)]
    return rows, trainer._generate_and_score_completions(rows)


def unpadded(output, name):
    pairs = zip(output[f"{name}_ids"], output[f"{name}_mask"], strict=True)
    return [ids[mask == 1].tolist() for ids, mask in pairs]


def logprobs_after(model, context, target, temperature=0.8):
    with torch.no_grad():
        logits = model(torch.tensor([context + target])).logits[0, len(context) - 1 : -1]
    every = (logits.double() / temperature).log_softmax(-1)
    return every[range(len(target)), target], -(every.exp() * every).sum(-1)


def writing(trainer, texts, ended=True):
    """Makes the trainer's policy write these in turn, over all ranks."""

    def generate(prompt_ids, *_, **__):
        first = len(prompt_ids) * trainer.accelerator.process_index
        own = [texts[(first + row) % len(texts)] for row in range(len(prompt_ids))]
        end = [trainer._tokenizer.eos_token_id] * ended
        return (
            [trainer._tokenizer.encode(text, add_special_tokens=False) + end for text in own],
            None,
            None,
        )

    trainer._generate_single_turn = generate
    return trainer


#: Each as the config's settings, and an objective.
LOSSES = {
    "dapo": ({}, None),
    "gspo": ({"loss_type": "grpo", "importance_sampling_level": "sequence"}, None),
    "dr_grpo": ({"loss_type": "dr_grpo"}, None),
    "own": ({}, objective.Sapo()),
}


def update_on_fixed_rollouts(folder, loss, rollouts, accumulated):
    """Of one step of TRAC, on 16 rollouts however they are split."""
    given = arguments(
        folder,
        per_device_train_batch_size=rollouts,
        gradient_accumulation_steps=accumulated,
        max_steps=1,
        optim="sgd",
        learning_rate=1.0,
        max_grad_norm=0,
        shuffle_dataset=False,
        **loss[0],
    )
    trainer = CalibrantTrainer(
        reward_funcs=share_of_a,
        method=Trac(model(1), beta=1),
        objective=loss[1],
        **given,
    )
    start = weights(trainer)
    writing(trainer, ["a", "bcaab", "", "cab", "aaaa"]).train()
    return weights(trainer) - start
