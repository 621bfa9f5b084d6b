"""Success under each kind of disturbance, and its plot."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from flowrl.base.rates import Rate
from flowrl.base.results import Result

_COLORS = {"before": "tab:gray", "after": "tab:blue"}


@dataclass(frozen=True)
class Robustness(Result):
    success: dict[str, dict[str, Rate]]  # by disturbance, and then `before` or `after`

    def plot(self, file: Path) -> None:
        figure = Figure(figsize=(7, 1 + 0.36 * len(self.success)), layout="constrained")
        axes = figure.subplots()
        policies = next(iter(self.success.values()))
        for n, name in enumerate(policies):
            rates = {row: by_policy[name] for row, by_policy in enumerate(self.success.values()) if name in by_policy}
            shares = 100 * np.array([rate.share for rate in rates.values()])
            errors = np.abs(100 * np.array([rate.ci95 for rate in rates.values()]).T - shares)
            places = np.array(list(rates)) + 0.4 * (n - (len(policies) - 1) / 2)
            axes.barh(places, shares, 0.38, xerr=errors, color=_COLORS[name], label=name, error_kw={"linewidth": 0.8})
        episodes = next(iter(policies.values())).episodes
        axes.set(xlim=(0, 100), xlabel=f"Success (%) on {episodes} episodes, with 95% intervals")
        axes.set_yticks(range(len(self.success)), list(self.success))
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=2)
        figure.savefig(file, dpi=100)
