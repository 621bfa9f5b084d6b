"""GR00T's processors. One step of theirs orders the cameras and normalises, in place of lerobot's usual ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE

from flowrl.base.errors import require
from flowrl.checkpoints.processors import Processors, Stats, stats_of


def packer_in(preprocessor: Any) -> Any:
    packers = [step for step in preprocessor.steps if type(step).__name__ == "GrootN17PackInputsStep"]
    require(packers, "The checkpoint's processors are not those of GR00T N1.7. Save it again with lerobot-train.")
    return packers[0]


class GrootProcessors(Processors):
    @property
    def stats(self) -> Stats:
        return stats_of(packer_in(self.pre))

    def refit(self, config: Any, names: Mapping[str, str], stats: Stats | None) -> None:
        require(not stats, "A GR00T checkpoint's statistics cannot be replaced. Remove policy.stats.")
        self.forget_renaming()
        packer = packer_in(self.pre)
        in_order = packer._ordered_image_keys(dict.fromkeys(names))
        packer.video_modality_keys = [names[key].removeprefix(f"{OBS_IMAGES}.") for key in in_order]

    def check_stats(self, folder: Path) -> None:
        for key in (OBS_STATE, ACTION):
            require(
                {"min", "max"} <= self.stats.get(key, {}).keys(),
                f"The normalisation statistics of {key!r} in {folder} are absent. Copy the whole checkpoint again.",
            )
