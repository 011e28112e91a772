"""What the teacher and the judge get wrong on the starting policy's rollouts."""

from calibrant import metrics, reward

from ..sweep import Figures
from .loop import GROUP, Learner
from .networks import Networks, verdict
from .task import TABLE, UNTAUGHT
from .taught import PUBLISHED, teacher_columns

_PROMPTS = 1024
_UNSURE = 0.1


def measure(networks: Networks, seed: int) -> Figures:
    learner = Learner(networks, seed)
    batch = learner.sample(_PROMPTS)
    prompts, right, hidden = batch.prompts, batch.truth(), batch.read_by(networks.teacher)
    columns = teacher_columns(learner, batch, hidden, PUBLISHED)
    taught = reward.teacher_logprob(columns["logprobs"], columns["teacher_logprobs"])
    judged = verdict(learner.judge(batch))
    weakly = verdict(Learner(networks.with_weak_judge, seed).judge(batch))
    facts = prompts.operations[:, None], prompts.inputs(batch.responses)
    wrong_token = (hidden @ networks.teacher.head.T).argmax(-1) != TABLE[facts].flatten(0, 1)
    figures: Figures = {"score": right.mean()}
    untaught = prompts.untaught().repeat_interleave(GROUP)
    for part, rows in {"taught": ~untaught, "untaught": untaught}.items():
        entropy = columns["teacher_entropy"][rows]
        ranking = metrics.auroc(taught.token_rewards[rows].mean(1), right[rows], GROUP)
        found = {
            "share": rows.float().mean(),
            "start": right[rows].mean(),
            "teacher": columns["teacher_pass_rate"][rows].mean(),
            "misranked": 1 - ranking,
            "untaught_tokens": UNTAUGHT[facts].flatten(0, 1)[rows].float().mean(),
            "unsure": (entropy > _UNSURE).float().mean(),
            "entropy_when_right": entropy[~wrong_token[rows]].mean(),
            "entropy_when_wrong": entropy[wrong_token[rows]].mean(),
            "judge_auroc": metrics.auroc(judged[rows], right[rows], GROUP),
            "weak_judge_auroc": metrics.auroc(weakly[rows], right[rows], GROUP),
        }
        figures |= {f"{part}_{name}": value for name, value in found.items()}
    return {name: float(value) for name, value in figures.items()}
