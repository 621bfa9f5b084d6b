"""What `flowrl.check` found."""

from dataclasses import dataclass

from flowrl.base.errors import NO_SUCCESS_REMEDY
from flowrl.base.results import Result
from flowrl.evaluation.scoring import Score

_SOLVED = 0.95


@dataclass(frozen=True)
class CheckReport(Result):
    device: str
    instruction: str
    renderer: str | None
    render_seconds: float | None  # per frame
    noise_free: Score
    zero_noise: Score
    noisy: Score  # as the algorithm plays in training
    noise_scale: float
    clipped: float  # the share of actions outside the env's range
    ratio_error: float | None
    verdicts: dict[str, float]  # of a reward model
    minutes: float
    prefixes_gb: float
    ram_gb: float
    gpu_gb: float
    step_seconds: float
    privileged_size: int
    needs_successes: bool = True  # of the policy, for the algorithm to learn

    def __str__(self) -> str:
        cost = f"{1000 * self.step_seconds:.2f} ms per step, "
        cost += f"{1000 * self.render_seconds:.2f} ms per frame" if self.render_seconds else "with any rendering"
        gpu = f", {self.gpu_gb:.1f} GB on the GPU" if self.device.startswith("cuda") else ""
        shares = ", ".join(f"{name.removeprefix('reward/')} {share:.0%}" for name, share in self.verdicts.items())
        scaled = f", scaled by {self.noise_scale:.2f}" if self.noise_scale != 1 else ""
        figures = {
            "Instruction": repr(self.instruction),
            "Renderer": f"{self.renderer or 'no OpenGL context found'}",
            "Simulator": cost,
            "Simulator state": f"{self.privileged_size} numbers" if self.privileged_size else "none, so no coach",
            "Success without noise": self.noise_free,
            "Flow from zero noise": f"{self.zero_noise}; this needs no RL, so it is the result to beat",
            "Success with noise": f"{self.noisy}{scaled}",
            "Reward model": shares,
            "Actions out of range": f"{self.clipped:.1%}",
            "Ratio before updates": self.ratio_error is not None and f"within {self.ratio_error:.1e} of 1",
            "Expected time": f"{self.minutes:.0f} minutes",
            "Expected memory": f"{self.ram_gb:.1f} GB of RAM{gpu}; {self.prefixes_gb:.2f} GB of stored observations",
        }
        lines = [f"{name + ':':23}{figure}" for name, figure in figures.items() if figure]
        warnings = [f"Warning: {warning}" for warning, applies in self._warnings().items() if applies]
        return "\n".join(
            [f"Nothing was refused; any warnings stand above and below. Device: {self.device}", *lines, *warnings]
        )

    def _warnings(self) -> dict[str | None, object]:
        too_rare = low_success_warning(self.noise_free.share) if self.needs_successes else None
        return {
            "The reward model often disagrees with the env.": self.verdicts.get("reward/agreement", 1) < 0.8,
            too_rare: too_rare,
            "There is nothing to gain: the policy almost always succeeds. Train on a harder task, or not at all.": (
                self.noise_free.share >= _SOLVED
            ),
            "There is little to gain: zero noise alone almost always succeeds.": (
                self.noise_free.share < _SOLVED <= self.zero_noise.share
            ),
            "The noise destroys most successes. Set noise.calibrate=true.": self.noisy.share
            < self.noise_free.share / 3,
            "Many actions are outside the env's range. Check the units and the statistics.": self.clipped > 0.1,
            "Rounding alone moves the ratio. Raise the smallest sigma.": (self.ratio_error or 0) > 0.02,
            f"{self.noisy.faults} episodes ended in a NaN or a diverged simulation.": self.noisy.faults,
        }


def low_success_warning(success: float) -> str | None:
    if success < 0.1:
        return (
            f"The policy succeeds in {success:.0%} of episodes, too rare to learn from. Check the instruction, "
            f"the units and the cameras. {NO_SUCCESS_REMEDY}"
        )
    return None
