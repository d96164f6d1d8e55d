"""Tells the trouble of one or two agents from trouble that all agents share.

Either kind can breach both a rule's watch on all agents and its watch on each. The answer decides
which of the two incidents people hear of.
"""

from collections.abc import Collection, Mapping, Sequence

from alerts.core.evaluator import Policy, Tier, Window, judged_value

FEW_AGENTS = 2  # Trouble on more agents than this is not put down to those agents.
FEWEST_BAD_SAMPLES = 3  # An agent with fewer cannot be said to stand out.


def others_breach(policy: Policy, tier: Tier, values: Sequence[float], is_streak: bool) -> bool:
    """Returns whether the samples that are left, without a few agents', still breach a tier."""
    window = Window(len(values), sum(values))
    if is_streak:
        return policy.crosses(window.total, tier)
    value = judged_value(policy, tier, window) if policy.is_rate else window.value
    return value is not None and policy.crosses(value, tier)


def has_most_bad_samples(agent: str, bad: Mapping[str, int], reported: Collection[str]) -> bool:
    """Returns whether an agent has most of the bad samples that no other incident accounts for."""
    others = sum(count for name, count in bad.items() if name != agent and name not in reported)
    return bad.get(agent, 0) >= max(FEWEST_BAD_SAMPLES, others + 1)


def most_others_are_well(agent: str, well: Mapping[str, bool], reported: Collection[str]) -> bool:
    """Returns whether a gauge shows most agents to be well, of those that have no incident."""
    others = [is_well for name, is_well in well.items() if name != agent and name not in reported]
    return 2 * sum(others) > len(others)
