"""How the attempts went. One that was taken over counts against its policy."""

from collections.abc import Sequence

from flowrl.base.rates import paired_interval, paired_test, rate


def verdict(names: Sequence[str], outcomes: Sequence[Sequence[bool]]) -> str:
    """With two policies, their outcomes are paired in order. A pair that was left unfinished does not count."""
    count = min(map(len, outcomes))
    if not count:
        return "No attempt was finished." if len(names) == 1 else "No pair of attempts was finished."
    outcomes = [each[:count] for each in outcomes]
    lines = [f"{name}: {rate(each)} without a takeover" for name, each in zip(names, outcomes, strict=True)]
    if len(names) == 2:
        change = paired_test(*outcomes)
        low, high = paired_interval(change, count)
        better = names[0] if change.is_gain() else names[1] if change.is_loss() else None
        lines.append(
            f"{f'{better} is better.' if better else 'Neither is clearly better.'} The first minus the second is "
            f"{100 * low:+.0f} to {100 * high:+.0f} points (95% interval; p = {change.p_value:.2g})."
        )
    return "\n".join(lines)
