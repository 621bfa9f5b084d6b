"""Success under each kind of disturbance."""

from dataclasses import dataclass
from pathlib import Path

from flowrl.base.rates import Rate
from flowrl.base.results import Result
from flowrl.reports.plots import plot_success


@dataclass(frozen=True)
class Robustness(Result):
    success: dict[str, dict[str, Rate]]  # by disturbance, and then `before` or `after`

    def plot(self, file: Path) -> None:
        first, *_ = (rate for by_policy in self.success.values() for rate in by_policy.values())
        plot_success(file, self.success, f"Success (%) on {first.episodes} episodes, with 95% intervals")
