"""Refuses a stage that would undo or bias what an earlier one has done to the rewards."""

import math

from .stages import Flow, Stage

#: The effects that stay with the rewards.
LASTING = frozenset({"scales_groups", "right_on_average"})


def one_discount(earlier: float | None, later: float | None, stage: object) -> float | None:
    if earlier is not None and later is not None and not math.isclose(earlier, later, rel_tol=1e-7):
        raise ValueError(
            f"rewards that are shaped or scaled for a gamma of {earlier:g} meet {stage}, whose "
            f"gamma is {later:g}; give these stages the same gamma"
        )
    return later if earlier is None else earlier


def with_effects(flow: Flow, stage: Stage) -> Flow:
    """Takes what is known before the stage, and adds the stage's own effects."""
    own = stage._effects()
    if stage._role == "finisher":
        return flow
    if not stage._takes and stage._role != "function":
        flow = flow._replace(effects=frozenset(), discount=None)
    if "scales_groups" in flow.effects and "standardizes" in own:
        raise TypeError(
            f"{stage} divides by the group's spread, which undoes a trust that the group shares; "
            "use advantage.DrGrpo(), advantage.Rloo() or advantage.BatchScaled(), or let the trust "
            "act through reward.Sum or advantage.Reshaped"
        )
    bends = stage._role == "filter" or not own.isdisjoint({"standardizes", "nonlinear"})
    if "right_on_average" in flow.effects and bends:
        raise TypeError(
            f"a budget's rewards are right only on average, so {stage}, which is not linear in "
            "them, brings the judge's bias back; apply a calibrator to the scores and the labels "
            "alike, and follow the budget with advantage.DrGrpo() or advantage.Rloo()"
        )
    # A user's function may add another reward, beside which a trust counts.
    kept = (
        flow.effects - {"scales_groups"} if stage._role == "function" and not own else flow.effects
    )
    discount = one_discount(flow.discount, stage._discount(), stage)
    return flow._replace(
        effects=kept | (own & LASTING), discount=None if stage._adds_up_tokens() else discount
    )
