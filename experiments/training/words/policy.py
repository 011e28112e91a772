"""GPT-2, of which only the last block learns. The others read each prompt once, for all runs."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from . import task

#: The numbers of prompts for training, of which some have labels, for validation, and for the test.
TRAINING, LABELLED, HELD_OUT = 1200, 200, 1000


@dataclass(frozen=True)
class Prompts:
    #: Each word's first token and reward, [prompts, words], and its state, [prompts, words, 5].
    tokens: Tensor
    rewards: Tensor
    states: Tensor
    #: What the last block attends to, [prompts, length, width], and which of that is padding.
    context: Tensor
    padding: Tensor
    #: That block's input at the last token, [prompts, width], which is the end of the context.
    last: Tensor

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Tensor | slice) -> "Prompts":
        return Prompts(*(column[rows] for column in vars(self).values()))


class Policy(nn.Module):
    """The last block at the last token. Its first layer norm and the head stay frozen."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        block = copy.deepcopy(model.transformer.h[-1])
        heads = block.attn.num_heads
        weights = block.attn.c_attn.weight.unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
        biases = block.attn.c_attn.bias.view(3, heads, 1, -1)
        # A key's bias moves all of a query's scores alike, and so is left out.
        self.query, self.key, self.value, self.query_bias, self.value_bias = (
            nn.Parameter(each.contiguous().clone()) for each in (*weights, biases[0], biases[2])
        )
        self.mix, self.think = block.attn.c_proj, nn.Sequential(block.ln_2, block.mlp)
        self.norm = copy.deepcopy(model.transformer.ln_f)
        self.head = model.lm_head.weight.detach()
        self.requires_grad_()

    def forward(self, prompts: Prompts) -> Tensor:
        """The logits of each prompt's own words."""
        # There is one query, so it is taken back through the keys' weights, and the context is
        # averaged before the values' weights. No token then needs a key or a value of its own.
        query = prompts.context[:, -1] @ self.query + self.query_bias
        probes = (query @ self.key.mT).transpose(0, 1) / query.shape[-1] ** 0.5
        scores = (probes @ prompts.context.mT).masked_fill(prompts.padding[:, None], -torch.inf)
        seen = (scores.softmax(-1) @ prompts.context).transpose(0, 1) @ self.value + self.value_bias
        hidden = prompts.last + self.mix(seen.transpose(0, 1).flatten(1))
        hidden = self.norm(hidden + self.think(hidden))
        return (self.head[prompts.tokens] @ hidden[..., None])[..., 0]


def _states(model: Any, lexicon: task.Lexicon, first_tokens: dict[str, int]) -> dict[str, Tensor]:
    """The corpora's four features, and the first token's surprisal at the start of a text."""
    logprobs = model(torch.tensor([[model.config.bos_token_id]])).logits[0, 0].log_softmax(-1)
    table = torch.tensor(
        [[*entry.features(), -logprobs[first_tokens[word]]] for word, entry in lexicon.items()]
    )
    return dict(zip(lexicon, (table - table.mean(0)) / table.std(0), strict=True))


@torch.no_grad()
def read(model: Any, tokenizer: Any, lexicon: task.Lexicon, count: int) -> Prompts:
    first_tokens = {word: tokenizer.encode(f" {word}")[0] for word in lexicon}
    states, prompts = _states(model, lexicon, first_tokens), task.draw(lexicon, first_tokens, count)
    texts = [tokenizer.encode(task.text(words)) for words in prompts]
    lengths = torch.tensor([len(each) for each in texts])
    longest = int(lengths.max())
    hidden = torch.zeros(count, longest, model.config.n_embd)
    for length in lengths.unique().tolist():
        rows = (lengths == length).nonzero()[:, 0]
        ids = torch.tensor([texts[row] for row in rows])
        layers = model.transformer(ids, output_hidden_states=True, use_cache=False).hidden_states
        hidden[rows, -length:] = layers[-2]
    return Prompts(
        tokens=torch.tensor([[first_tokens[word] for word in words] for words in prompts]),
        rewards=torch.tensor([task.rewards(words) for words in prompts]),
        states=torch.stack([torch.stack([states[word] for word in words]) for words in prompts]),
        context=model.transformer.h[-1].ln_1(hidden),
        padding=torch.arange(longest) < longest - lengths[:, None],
        last=hidden[:, -1].clone(),
    )


@dataclass(frozen=True)
class Gpt2:
    """The model, and the prompts as it has read them, which `folder` keeps."""

    folder: Path
    name: str = "openai-community/gpt2"
    lexicon: Callable[[], task.Lexicon] = task.read_lexicon

    @functools.cached_property
    def model(self) -> Any:
        return AutoModelForCausalLM.from_pretrained(self.name).requires_grad_(False)

    @functools.cached_property
    def prompts(self) -> tuple[Prompts, Prompts, Prompts]:
        """For training, for validation, and for the test."""
        path = self.folder / "words.pt"
        if not path.exists():
            tokenizer = AutoTokenizer.from_pretrained(self.name)
            made = read(self.model, tokenizer, self.lexicon(), TRAINING + 2 * HELD_OUT)
            self.folder.mkdir(parents=True, exist_ok=True)
            torch.save(vars(made), draft := path.with_suffix(".part"))
            draft.replace(path)
        every = Prompts(**torch.load(path))
        return every[:TRAINING], every[TRAINING:-HELD_OUT], every[-HELD_OUT:]
