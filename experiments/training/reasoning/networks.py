"""The starting policy, the teachers and the judge. Each is trained once, from a seed."""

import copy
import functools
import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from .task import LARGE_PRODUCTS, LARGE_SUMS, Prompts, draw
from .transformer import Transformer

STUDENT, TEACHER = {"width": 32, "layers": 2}, {"width": 64, "layers": 3}
STARTING_ACCURACY, HALF_TAUGHT_ACCURACY = 0.2, 0.6
#: The facts that each teacher is never shown. The last sees all, but is stopped early.
UNTAUGHT = {"teacher": LARGE_PRODUCTS, "second": LARGE_SUMS, "third": None}


class OtherNetworkError(Exception):
    """A new run would not start from the networks that the kept ones did."""


def step_log_odds(judge: Transformer, hidden: Tensor, tokens: Tensor) -> Tensor:
    """The judge's verdict on each token. Their sigmoids' product is its P(the answer is right)."""
    return (hidden @ judge.head.T).gather(-1, tokens[..., None])[..., 0]


def verdict(log_odds: Tensor) -> Tensor:
    return log_odds.sigmoid().prod(-1)


def _descend(network: Transformer, rate: float, losses: Iterable[Tensor]) -> Transformer:
    adam = torch.optim.AdamW(network.parameters(), rate, betas=(0.9, 0.98), fused=True)
    for loss in losses:
        adam.zero_grad()
        loss.backward()
        adam.step()
    return network


def _imitation(network: Transformer, prompts: Prompts) -> Tensor:
    logits = network(prompts, prompts.solution[:, None]) @ network.head.T
    return functional.cross_entropy(logits.flatten(0, 2), prompts.solution.flatten())


def _until(accuracy: float, student: Transformer, dice: torch.Generator) -> Iterable[Tensor]:
    """Imitates right solutions, and is stopped early."""
    probe = draw(512, dice)
    while True:
        yield (loss := _imitation(student, draw(64, dice)))
        near = loss < 1
        if near and probe.verify(student.sample(probe, 4, dice)[0]).mean() >= accuracy:
            return


def _teaching(
    teacher: Transformer, dice: torch.Generator, steps: int, untaught: Tensor
) -> Iterable[Tensor]:
    """Imitates right solutions, but none that uses an untaught fact."""
    for _ in range(steps):
        prompts = draw(96, dice)
        yield _imitation(teacher, prompts[~prompts.needs(untaught)])


def _judging(judge: Transformer, dice: torch.Generator, steps: int) -> Iterable[Tensor]:
    """Begins as the starting policy, and learns the verifier's verdicts on its rollouts."""
    start = copy.deepcopy(judge)
    for _ in range(steps):
        prompts = draw(32, dice)
        responses = start.sample(prompts, 8, dice)[0]
        log_odds = step_log_odds(judge, judge(prompts, responses), responses)
        yield functional.binary_cross_entropy(verdict(log_odds), prompts.verify(responses))


def _check_same(network: Transformer, record: Path) -> None:
    """Another processor trains another network, whose runs cannot be paired with the kept ones."""
    weights = torch.nn.utils.parameters_to_vector(network.parameters()).detach().numpy()
    checksum = hashlib.sha256(weights.tobytes()).hexdigest()
    if not record.exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(f"{checksum}\n")
    elif record.read_text().strip() != checksum:
        raise OtherNetworkError(
            f"the runs in {record.parents[1]} were trained from another network '{record.stem}' "
            "than this machine makes; give --results an empty folder"
        )


@dataclass(frozen=True)
class Networks:
    """Each is read from `folder`, and trained into it first if it is not there."""

    folder: Path
    teacher_steps: int = 600
    judge_steps: int = 1000
    #: The folder of runs, which keeps a checksum of each network that they were trained from.
    results: Path | None = None
    teacher_name: str = "teacher"

    @functools.cached_property
    def start(self) -> Transformer:
        def train(new: Transformer, dice: torch.Generator) -> None:
            _descend(new, 5e-3, _until(STARTING_ACCURACY, new, dice))

        return self._kept("start", STUDENT, train)

    @functools.cached_property
    def teacher(self) -> Transformer:
        def train(new: Transformer, dice: torch.Generator) -> None:
            if (untaught := UNTAUGHT[self.teacher_name]) is None:
                _descend(new, 2e-3, _until(HALF_TAUGHT_ACCURACY, new, dice))
            else:
                _descend(new, 2e-3, _teaching(new, dice, self.teacher_steps, untaught))

        return self._kept(self.teacher_name, TEACHER, train)

    @functools.cached_property
    def judge(self) -> Transformer:
        def train(new: Transformer, dice: torch.Generator) -> None:
            new.load_state_dict(self.start.state_dict())
            _descend(new, 1e-3, _judging(new, dice, self.judge_steps))

        return self._kept("judge", STUDENT, train)

    @torch.enable_grad()  # the first use may be within no_grad
    def _kept(
        self,
        name: str,
        size: dict[str, int],
        train: Callable[[Transformer, torch.Generator], object],
    ) -> Transformer:
        path, seed = self.folder / f"{name}.pt", sum(name.encode())
        torch.manual_seed(seed)
        network = Transformer(**size)
        if not path.exists():
            train(network, torch.Generator().manual_seed(seed))
            self.folder.mkdir(parents=True, exist_ok=True)
            torch.save(network.state_dict(), draft := path.with_suffix(".part"))
            draft.replace(path)
        network.load_state_dict(torch.load(path))
        if self.results:
            _check_same(network, self.results / "networks" / f"{name}.sha256")
        return network.requires_grad_(False)
