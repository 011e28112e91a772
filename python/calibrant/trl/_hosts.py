"""Where a teacher runs: in this process, or behind a server."""

import os
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer
from trl.models import prepare_deepspeed, prepare_fsdp, unwrap_model_for_generation

from .._engine.ranks import gathered
from ..servers import Server, ServerError
from ._heads import innermost
from ._sampling import end_tokens, sample, sampling_of, unpadded
from ._step import Step

_REMEDY = "give the teacher its own `tokenizer`, and the two are aligned on their text"


def same_ids(student: Any, teacher: Any) -> bool:
    """Whether each of the student's ids means the same to the teacher."""
    return student is teacher or student.get_vocab().items() <= teacher.get_vocab().items()


class InProcess:
    def __init__(self, trainer: Any, model: Any, tokenizer: Any) -> None:
        self.temperature, self._tokenizer = trainer.temperature, tokenizer
        self._is_student = model is None or innermost(model) is innermost(trainer.model)
        if not self._is_student:
            _check_vocabulary(trainer, innermost(model), tokenizer)
            model = _prepared(trainer, model)
        self._model = trainer.model if model is None else model
        self._rows, self._limit = (
            _rows_of(innermost(self._model)),
            _limit_of(innermost(self._model)),
        )

    def score(self, step: Step, contexts: list[list[int]], targets: list[list[int]]) -> list[Any]:
        """Each target's log-probs and entropies, or None where it cannot be scored."""
        fits = [
            max(context + target) < self._rows and len(context + target) <= self._limit
            for context, target in zip(contexts, targets, strict=True)
        ]
        stats, _ = step.score(
            self._model, contexts, [target * fit for target, fit in zip(targets, fits, strict=True)]
        )
        values = torch.stack(tuple(stats), 1).cpu().numpy()
        return [
            row[:, : len(target)] if fit else None
            for row, target, fit in zip(values, targets, fits, strict=True)
        ]

    def answer(self, step: Step, contexts: list[list[int]], seed: int) -> list[str | None]:
        trainer, args = step.trainer, step.trainer.args
        model = trainer.model_wrapped if self._is_student else self._model
        ends = end_tokens(innermost(model), self._tokenizer)
        ends += trainer.eos_token_ids * same_ids(trainer._tokenizer, self._tokenizer)
        size = len(step.prompts)
        batches = [contexts[first : first + size] for first in range(0, len(contexts), size)]
        batches += [[[0]]] * (step._calls(len(contexts), size) - len(batches))
        device, apart = next(model.parameters()).device, trainer._samples_apart(self._model)

        def generate(batch: list[list[int]]) -> list[list[int]]:
            return sample(unwrapped, batch, sampling_of(args), ends, **args.generation_kwargs or {})

        with (
            # The student's own samples stay what they would be without this.
            torch.random.fork_rng([] if device.type == "cpu" else None, device_type=device.type),
            unwrap_model_for_generation(
                model,
                trainer.accelerator,
                args.ds3_gather_for_generation,
                gradient_checkpointing_kwargs=args.gradient_checkpointing_kwargs,
            ) as unwrapped,
            trainer._dist.summon_full_params(model, recurse=False),
        ):
            torch.manual_seed(seed)
            ids = [
                row
                for batch in batches
                for row in (unpadded(generate, batch) if apart else generate(batch))
            ]
        return [
            self._tokenizer.decode(row, skip_special_tokens=True) for row in ids[: len(contexts)]
        ]


def _rows_of(model: Any) -> float:
    return model.config.get_text_config().vocab_size if hasattr(model, "config") else np.inf


def _limit_of(model: Any) -> float:
    """The most tokens that it can read."""
    config = model.config.get_text_config() if hasattr(model, "config") else None
    names = ("max_position_embeddings", "max_seq_len", "max_target_positions")
    return next((limit for name in names if (limit := getattr(config, name, None))), np.inf)


def _check_vocabulary(trainer: Any, model: Any, tokenizer: Any) -> None:
    rows, needed = _rows_of(model), max(tokenizer.get_vocab().values()) + 1
    padded = needed <= rows < needed + max(128, needed // 50)
    if not (padded or rows in (np.inf, _rows_of(innermost(trainer.model)))):
        raise ValueError(f"the teacher has {rows} tokens, but the tokenizer {needed}; {_REMEDY}")
    if tokenizer is not trainer._tokenizer or not getattr(model, "name_or_path", ""):
        return
    try:
        saved = AutoTokenizer.from_pretrained(model.name_or_path)
    except (OSError, TypeError, ValueError):
        return
    # A folder with no tokenizer gives a nearly empty one. The student's may have added tokens.
    if 2 * len(saved) > rows and not (same_ids(tokenizer, saved) or same_ids(saved, tokenizer)):
        raise ValueError(f"the tokenizer of {model.name_or_path} is not the student's; {_REMEDY}")


def _prepared(trainer: Any, model: Any) -> Any:
    """As TRL prepares its reference model."""
    accelerator = trainer.accelerator
    students = {id(parameter) for parameter in trainer.model.parameters()}
    if any(id(each) in students or hasattr(each, "full_tensor") for each in model.parameters()):
        return model  # it is sharded already, or will be with the student
    if accelerator.num_processes > 1:
        _make_ranks_agree(model, accelerator)
    if trainer.is_deepspeed_enabled:
        return prepare_deepspeed(model, accelerator)
    if trainer.is_fsdp_enabled:
        return prepare_fsdp(model, accelerator)
    placed = (
        len(getattr(model, "hf_device_map", ())) > 1
        or next(model.parameters()).device.type != "cpu"
    )
    return model if placed else model.to(accelerator.device)


def _make_ranks_agree(model: Any, accelerator: Any) -> None:
    """Under FSDP's cpu_ram_efficient_loading, only a node's first rank has read the weights."""
    whole = [each for each in model.parameters() if not hasattr(each, "ds_id")]  # not ZeRO's shards
    sums = gathered(
        [np.nan if each.is_meta else float(each.detach().float().norm()) for each in whole]
    )
    if all(
        len(other) == len(sums[0]) and np.allclose(other, sums[0], rtol=1e-4, atol=0)
        for other in sums
    ):
        return
    if os.environ.get("FSDP_CPU_RAM_EFFICIENT_LOADING", "").lower() not in ("true", "1"):
        raise ValueError("the ranks' teachers have different weights; load the same one on each")
    if any(each.is_meta for each in whole):
        model.to_empty(device="cpu")
        model.tie_weights()
    for tensor in (*model.parameters(), *model.buffers()):
        sent = tensor.detach().to(accelerator.device)
        torch.distributed.broadcast(sent, 0)
        tensor.data.copy_(sent)


class Served:
    #: Servers score at 1, whatever is asked.
    temperature = 1.0

    def __init__(self, server: Server, tokenizer: Any, *, declared: bool) -> None:
        self._server = server
        ordinary = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.added_tokens_decoder))
        words = {
            token: tokenizer.decode([token]).strip()
            for token in ordinary[:: -max(len(ordinary) // 200, 1)]
        }
        probe = [token for token, word in words.items() if word.isascii() and word.isalnum()]
        try:
            text = "".join(server._teacher.text_of(probe).split())
        except (AttributeError, LookupError, TypeError) as fault:
            raise ServerError(
                f"{server} spells tokens in a reply that cannot be read: {fault!r}"
            ) from None
        except ServerError as fault:
            if fault.status == 404 and declared:
                return
            if fault.status not in (400, 404, 500):
                raise
            raise ServerError(
                f"the server's tokenizer cannot be checked; {_REMEDY}. {fault}"
            ) from None
        if text != "".join(words[token] for token in probe):
            raise ValueError(
                f"{server} has another tokenizer than "
                f"{tokenizer.name_or_path or 'the one given'}; {_REMEDY}"
            )

    def score(self, step: Step, contexts: list[list[int]], targets: list[list[int]]) -> list[Any]:
        rows = [row for row, target in enumerate(targets) if target]
        scores = self._server.score([contexts[row] for row in rows], [targets[row] for row in rows])
        found = {row: np.array(own[:2]) for row, own in zip(rows, scores, strict=True) if own}
        return [found.get(row) for row in range(len(targets))]

    def answer(self, step: Step, contexts: list[list[int]], seed: int) -> list[str | None]:
        how = sampling_of(step.trainer.args)
        unknown = sorted((step.trainer.args.generation_kwargs or {}).keys() - how.named().keys())
        if unknown:
            raise ValueError(
                f"a served teacher cannot be sampled with {unknown[0]}; give the dataset its pass "
                "rates"
            )
        return self._server._sample(contexts, how, seed)
