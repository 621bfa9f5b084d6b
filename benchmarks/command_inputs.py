"""Inputs for `commands.py` that no command makes. Each function writes one of that size to a folder."""

import math
import shutil
from pathlib import Path

from transformers import SmolVLMConfig

import qwen
from flowrl.envs import file_of_task
from flowrl.starter.model import small_smolvla, write_backbone
from hidden_desk import save_as_env
from models import TEXT_LAYER, save_for_the_so101


def tasks(count: int, folder: Path) -> None:
    """`env=desk`."""
    (folder / "env").mkdir(parents=True)
    files = [str(shutil.copy(file_of_task("so101_pick"), folder / f"pick_{number}.yaml")) for number in range(count)]
    save_as_env({"tasks": files}, folder)


def cameras(count: int, folder: Path) -> None:
    """`env=desk`, with cameras all round the table, and a policy that reads them."""
    places = [[0.2 + 0.3 * math.cos(number), 0.3 * math.sin(number), 0.3] for number in range(count)]
    poses = {f"view_{number}": {"position": place, "target": [0.2, 0, 0]} for number, place in enumerate(places)}
    (folder / "env").mkdir(parents=True)
    save_as_env({"cameras": list(poses), "camera_poses": poses}, folder)
    write_backbone(folder / "backbone")
    save_for_the_so101(small_smolvla(folder / "backbone", tuple(poses)), folder)


def checkpoint(layers: int, folder: Path) -> None:
    """Its text layers and its expert's are as wide as SmolVLA's, and take 65 MB a pair."""
    write_backbone(folder / "backbone")
    config = SmolVLMConfig.from_pretrained(folder / "backbone")
    config.text_config.update(TEXT_LAYER | {"num_hidden_layers": layers})
    config.save_pretrained(folder / "backbone")
    save_for_the_so101(small_smolvla(folder / "backbone", num_vlm_layers=layers, expert_width_multiplier=0.75), folder)


def robometer(layers: int, folder: Path) -> None:
    _, vision, vocabulary = qwen.SIZES["tiny"]
    qwen.SIZES["narrow"] = (1024, 4096, layers, 8, 2), vision, vocabulary
    qwen.write_robometer(folder, folder / "base", "narrow")
