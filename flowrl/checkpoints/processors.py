"""A checkpoint's pre- and post-processors, and the normalisation statistics in them."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.processor import (
    NormalizerProcessorStep,
    RelativeActionsProcessorStep,
    RenameObservationsProcessorStep,
    UnnormalizerProcessorStep,
    create_transition,
)
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor

from flowrl.base.errors import FlowRLError, require

Stats = dict[str, dict[str, Tensor]]
_BUFFER = re.compile(r"(?:un)?normalize_(?:inputs|targets|outputs)\.(?P<feature>.+)\.(?P<stat>\w+)")
_SPREADS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}
_FLAT = 1e-8
_STILL_ACTION = 1e-3  # of the largest spread
_REMEDY = "Set policy.stats to the folder or hub id of the dataset that the policy was trained on."


def take_embedded_stats(weights: dict[str, Tensor], config: Any) -> Stats:
    """Remove the statistics that checkpoints from before lerobot 0.4 keep among their weights, and return them."""
    names = {f"buffer_{name.replace('.', '_')}": name for name in (*config.input_features, *config.output_features)}
    stats: Stats = {}
    for match in filter(None, map(_BUFFER.fullmatch, list(weights))):
        feature = str(match["feature"])
        stat = match["stat"]
        stats.setdefault(names.get(feature, feature), {})[stat] = weights.pop(match[0])
    return stats


def usable_stats(of_a_dataset: Mapping[str, Mapping[str, Any]]) -> Stats:
    """A number that never varied gets a spread, or the least noise in it would blow up. An action still stays put."""
    stats = {
        key: {name: torch.tensor(each).float() for name, each in column.items()} for key, column in of_a_dataset.items()
    }
    for key, column in stats.items():
        for first, second in (pair for pair in _SPREADS.values() if set(pair) <= column.keys()):
            spread = column[second] - (0 if second == "std" else column[first])
            filler = (spread <= _FLAT) * spread.max() * (_STILL_ACTION if key == ACTION else 1)
            column[second] = column[second] + filler
    return stats


@dataclasses.dataclass
class Processors:
    pre: Any
    post: Any

    @classmethod
    def load(cls, folder: Path, config: Any, embedded: Stats) -> "Processors":
        """Read the saved pipelines; for a checkpoint older than those, make them from its embedded statistics."""
        if not (folder / "policy_preprocessor.json").exists():
            return cls(*make_pre_post_processors(config, dataset_stats=embedded))
        try:
            overrides = {"device_processor": {"device": config.device}}
            return cls(*make_pre_post_processors(config, folder, preprocessor_overrides=overrides))
        except Exception as error:
            raise FlowRLError(
                f"Cannot load policy_preprocessor.json and policy_postprocessor.json in {folder}: {error}\n"
                "Copy the whole checkpoint again, with its tokenizer/ folder and .safetensors files."
            ) from error

    def save(self, folder: Path) -> None:
        self.pre.save_pretrained(folder, config_filename="policy_preprocessor.json")
        self.post.save_pretrained(folder, config_filename="policy_postprocessor.json")

    @property
    def stats(self) -> Stats:
        return stats_of(self._normalizers()[0][2])

    @property
    def rename_map(self) -> dict[str, str]:
        """From the training dataset's names to the policy's."""
        return {old: new for step in self._renamers() for old, new in step.rename_map.items()}

    def refit(self, config: Any, names: Mapping[str, str], stats: Stats | None) -> None:
        """Follow a config whose features were renamed by `names`, and take new `stats` if given."""
        self.forget_renaming()
        for pipeline, index, step in self._normalizers():
            features = config.output_features | (config.input_features if pipeline is self.pre else {})
            renamed = {names.get(key, key): value for key, value in (stats or stats_of(step)).items()}
            pipeline.steps[index] = dataclasses.replace(step, features=features, stats=renamed)

    @property
    def has_relative_actions(self) -> bool:
        return any("Relative" in type(step).__name__ and getattr(step, "enabled", True) for step in self.pre.steps)

    def anchor_relative_actions(self, states: Tensor) -> None:
        """Tell the postprocessor what relative actions refer to, as running the whole preprocessor would."""
        for step in self.pre.steps:
            if isinstance(step, RelativeActionsProcessorStep):
                step(create_transition(observation={OBS_STATE: states}))

    def forget_renaming(self) -> None:
        """lerobot-eval ignores a saved rename map, so new names have to go into the features themselves."""
        for step in self._renamers():
            step.rename_map = {}

    def check_stats(self, folder: Path) -> None:
        """Stock lerobot skips normalisation when statistics are absent, and divides by 1e-8 when they are flat."""
        for _, _, step in self._normalizers():
            stats = stats_of(step)
            for key, feature in step.features.items():
                mode = step.norm_map.get(feature.type)
                if mode is None or mode.name not in _SPREADS:
                    continue
                first, second = _SPREADS[mode.name]
                where = f"The normalisation statistics of {key!r} in {folder}"
                found = f"found: {', '.join(sorted(stats)) or 'none'}"
                require({first, second} <= stats.get(key, {}).keys(), f"{where} are absent ({found}). {_REMEDY}")
                low, high = stats[key][first], stats[key][second]
                spread = high if second == "std" else high - low
                require(
                    len(spread) == feature.shape[0],
                    f"{where} have {len(spread)} entries, not {feature.shape[0]}. {_REMEDY}",
                )
                require((low + high).isfinite().all(), f"{where} are not finite. {_REMEDY}")
                flat = (spread.flatten() <= _FLAT).nonzero().flatten().tolist()
                require(
                    not flat,
                    f"{where} have zero variance in dimensions {flat}, which freezes an action and blows up a state. "
                    f"{_REMEDY}",
                )

    def _renamers(self) -> list[Any]:
        return [step for step in self.pre.steps if isinstance(step, RenameObservationsProcessorStep)]

    def _normalizers(self) -> list[tuple[Any, int, Any]]:
        found = [
            (pipeline, index, step)
            for pipeline in (self.pre, self.post)
            for index, step in enumerate(pipeline.steps)
            if isinstance(step, NormalizerProcessorStep | UnnormalizerProcessorStep)
        ]
        require(found, "The checkpoint's processors have no normalisation step. Save it again with lerobot-train.")
        return found


def stats_of(step: Any) -> Stats:
    stats: Stats = {}
    for name, value in step.state_dict().items():
        key, stat = name.rsplit(".", 1)
        stats.setdefault(key, {})[stat] = value
    return stats
