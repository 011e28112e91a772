"""What two_adapters.py and forked_tree.py share: a LoRA that samples from a forked cache."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

import calibrant


def backbone(name: str) -> Any:
    """Refuses a model whose logits are not its head's, since training calls the head itself."""
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = torch.tensor([[1, 2]])
    plain = model.get_output_embeddings()(model.base_model(tokens).last_hidden_state)
    if not torch.allclose(plain, model(tokens).logits):
        raise ValueError(f"{name} scales or caps its logits, which these examples do not")
    return model


def padded(rows: Sequence[list[int]]) -> torch.Tensor:
    """Pads on the right, which no earlier token sees, so the model needs no mask."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


@dataclass
class Node:
    """A prompt, or a stretch of tokens that was sampled after another node."""

    #: Everything from the start of the prompt.
    tokens: list[int]
    #: Those from which the node's own tokens were drawn.
    logits: Any = None
    #: Siblings share one, whose `row` has read all but the last of the `tokens`.
    cache: Any = None
    row: int = 0


class Adapter:
    """A LoRA and its optimiser. Any number of them can share one model's weights."""

    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name = model, name
        model.add_adapter(LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"), name)
        self.weights = [each for path, each in model.named_parameters() if f".{name}." in path]
        self.optimiser = torch.optim.AdamW(self.weights, lr=3e-4)

    def hidden(self, rows: Sequence[list[int]]) -> torch.Tensor:
        self.model.set_adapter(self.name)
        return self.model.base_model(padded(rows), use_cache=False).last_hidden_state

    def descend(self, loss: torch.Tensor) -> None:
        self.model.set_adapter(self.name)  # only the active adapter's weights get gradients
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.optimiser.step()
        self.optimiser.zero_grad()

    @torch.no_grad()
    def branch(self, parent: Node, count: int, length: int, end: int) -> list[Node]:
        """Samples children of up to `length` tokens, or to `end`. The parent stays as it was."""
        self.model.set_adapter(self.name)
        # Recurrent and convolution states are updated in place, and `crop` cannot wind them back.
        cache, unread = copy.deepcopy(parent.cache), parent.tokens
        if cache is not None:
            cache.reorder_cache(torch.tensor([parent.row]))
            unread = unread[-1:]
        read = self.model(
            torch.tensor([unread]), past_key_values=cache, use_cache=True, logits_to_keep=1
        )
        # Unlike `batch_repeat_interleave`, this reaches every kind of layer.
        cache = read.past_key_values
        cache.reorder_cache(torch.zeros(count, dtype=torch.long))

        logits = read.logits.expand(count, 1, -1)
        drawn = logits[:, -1].softmax(-1).multinomial(1)
        while drawn.shape[1] < length and not (drawn == end).any(1).all():
            read = self.model(drawn[:, -1:], past_key_values=cache, use_cache=True)
            logits = torch.cat([logits, read.logits], 1)
            drawn = torch.cat([drawn, logits[:, -1].softmax(-1).multinomial(1)], 1)
        stretches = [own[: own.index(end) + 1] if end in own else own for own in drawn.tolist()]
        # A row that ended early has read on past its end, so its cache is of no use.
        caches = [cache if len(own) == drawn.shape[1] else None for own in stretches]
        return [
            Node(parent.tokens + own, logits[row, : len(own)], caches[row], row)
            for row, own in enumerate(stretches)
        ]

    def reinforce(self, rows: Sequence[list[int]], advantages: Any, mask: torch.Tensor) -> None:
        """One update. `mask` has the shape of the padded rows, and marks the tokens to train."""
        head = self.model.get_output_embeddings()
        step = calibrant.head_loss(
            # Position t predicts token t + 1. What wraps round is the prompt's, and is masked.
            self.hidden(rows).roll(1, 1),
            head.weight,
            padded(rows),
            calibrant.objective.Ppo(),
            advantages=advantages,
            mask=mask,
            bias=head.bias,
        )
        self.descend(step.loss)
