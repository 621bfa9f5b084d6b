"""How well the simulated desk matches a recording."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw

from flowrl.base.results import Result

_HEIGHT = 240
_MUCH_OUTSIDE = 0.05  # of the actions
_HARDLY_MOVES = 0.02  # of a joint's range


@dataclass(frozen=True)
class Match(Result):
    units: str
    mean_error: dict[str, float]  # simulated minus recorded, by joint
    rms_error: dict[str, float]
    best_delay: int  # steps
    out_of_range: float  # the share of recorded actions
    travel: float  # of the arm joint that moves most, as a share of its range
    fps: tuple[float, float]  # the dataset's and the env's
    possible_units: list[str] = field(default_factory=list)  # that the dataset's numbers allow

    def __str__(self) -> str:
        lines = [f"Replaying the actions on an empty table, simulated minus recorded, with env.units={self.units}:"]
        lines += [
            f"  {joint:14} mean {mean:7.2f}   rms {self.rms_error[joint]:7.2f}"
            for joint, mean in self.mean_error.items()
        ]
        lines.append(f"The arm fits best with env.desk.delay={self.best_delay}.")
        if self.possible_units and self.units not in self.possible_units:
            lines.append(f"Warning: the dataset is not in {self.units}. Set env.units={self.possible_units[0]}.")
        elif self.out_of_range > _MUCH_OUTSIDE:
            lines.append(f"Warning: {self.out_of_range:.0%} of the actions are out of range. Check the calibration.")
        elif self.travel < _HARDLY_MOVES:
            lines.append("Warning: the arm hardly moves in this episode. Choose another.")
        return "\n".join(lines)


def side_by_side(rows: list[tuple[str, np.ndarray, np.ndarray]]) -> Image.Image:
    """For each label, recorded image and simulated image: the two, and their blend."""
    widths = [round(_HEIGHT * real.shape[1] / real.shape[0]) for _, real, _ in rows]
    sheet = Image.new("RGB", (3 * max(widths), _HEIGHT * len(rows)))
    for row, ((label, *images), width) in enumerate(zip(rows, widths, strict=True)):
        real, simulated = (Image.fromarray(image).resize((width, _HEIGHT)) for image in images)
        for column, picture in enumerate((real, simulated, Image.blend(real, simulated, 0.5))):
            sheet.paste(picture, (column * width, row * _HEIGHT))
        ImageDraw.Draw(sheet).text((4, row * _HEIGHT + 2), label, stroke_width=1, stroke_fill="black")
    return sheet
