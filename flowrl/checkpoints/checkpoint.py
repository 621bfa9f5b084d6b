"""A lerobot policy with its processors: loaded exactly, and saved so that stock lerobot takes it with no flags."""

import contextlib
import copy
import dataclasses
import io
import json
import logging
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class
from lerobot.utils.constants import OBS_STATE
from torch import Tensor

from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import writing
from flowrl.checkpoints.cameras import is_placeholder, match_cameras
from flowrl.checkpoints.dataset import TrainingData, dataset_stats
from flowrl.checkpoints.groot import GrootProcessors
from flowrl.checkpoints.locate import locate, read_json
from flowrl.checkpoints.processors import Processors, Stats, take_embedded_stats, usable_stats
from flowrl.checkpoints.tensors import write_tensors
from flowrl.checkpoints.weights import install, merge_peft_adapter, read_weights

BACKBONE = "backbone"
_LIMITS = dict.fromkeys(("num_steps", "num_inference_steps", "max_state_dim", "max_action_dim"), 1000) | dict.fromkeys(
    ("chunk_size", "n_action_steps"), 10_000
)
log = logging.getLogger(__name__)


@dataclasses.dataclass
class Checkpoint:
    policy: Any
    processors: Processors
    stored: dict[str, Tensor]
    """The weights as they were in the file. Frozen ones are saved from here, whatever dtype they run in."""
    backbone_files: dict[str, bytes]
    """The config and tokenizer of a backbone in a local folder. Stock lerobot reads them but never bundles them."""
    stock_dtypes: dict[str, torch.dtype] = dataclasses.field(default_factory=dict)
    """For each weight that stock lerobot rounds when it loads it, the dtype that it is rounded to."""
    training_data: TrainingData = dataclasses.field(default_factory=TrainingData)
    own_n_action_steps: int | None = None
    """What its config said, before any setting changed that."""

    @classmethod
    def of(cls, policy: Any, pre: Any, post: Any) -> "Checkpoint":
        """Wrap a policy that was built in memory."""
        return cls(policy, Processors(pre, post), policy.state_dict(), _local_backbone(policy.config))

    @classmethod
    def load(
        cls,
        folder: Path,
        device: torch.device,
        cameras: Mapping[str, str] | None = None,
        env_cameras: Collection[str] | None = None,
        stats: str | None = None,
        move: bool = True,
        config: Any = None,
    ) -> "Checkpoint":
        """Load in fp32. See `match_cameras` for the cameras; `stats` names a dataset to take statistics from.

        Without `move`, the weights stay on the CPU for now, and only the processors are set to the `device`.
        `config` saves reading the folder's again.
        """
        config = copy.deepcopy(config) or read_config(folder)
        bare = _build(config, folder)
        stock_dtypes = _stock_dtypes(bare, config)
        policy, weights, embedded = _fill(bare, config, folder)
        config.device = device.type  # lerobot fails on an index
        processors = (GrootProcessors if config.type == "groot" else Processors).load(folder, config, embedded)
        rename_map = processors.rename_map
        given = usable_stats(dataset_stats(stats)) if stats else {}
        fresh = {rename_map.get(key, key): value for key, value in given.items()}
        with_stats = processors.stats | fresh
        names = match_cameras(list(config.image_features), env_cameras, cameras or {}, rename_map, with_stats)
        _keep_what_is_read(config, names, fresh or processors.stats)
        processors.refit(config, names, fresh or None)
        processors.check_stats(folder)
        policy.config = config
        if hasattr(policy, "model"):
            policy.model.config = config
        return cls(
            policy.to(device if move else "cpu").eval(), processors, weights, _local_backbone(config), stock_dtypes
        )

    def save(self, folder: Path, trained: Mapping[str, Tensor], home: Path | None = None) -> None:
        """Write to `folder`, with `trained` in place of the stored weights.

        lerobot resolves a local backbone against the working directory, so the config has to name the place where
        the checkpoint will be read: `home`, by default the folder's absolute path.
        """
        config = copy.deepcopy(self.policy.config)
        config.device = "mps" if config.device == "mps" else "cuda"  # without one, lerobot takes what there is
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if self.backbone_files:
                (folder / BACKBONE).mkdir(exist_ok=True)
                for name, content in self.backbone_files.items():
                    (folder / BACKBONE / name).write_bytes(content)
                config.vlm_model_name = str((home or folder.resolve()) / BACKBONE)
                config.load_vlm_weights = False
            config.save_pretrained(folder)
            weights = {**self.stored, **trained}
            tied = _tied_names(self.policy)
            write_tensors(folder, {name: weights[name] for name in weights if name not in tied}, tied)
            self.processors.save(folder)
            if self.training_data != TrainingData():
                self.training_data.save(folder)


def load_model(config: Any, folder: Path) -> tuple[Any, dict[str, Tensor], Stats]:
    """The policy in fp32, its weights as they were stored, and any statistics that were stored among them."""
    return _fill(_build(config, folder), config, folder)


def _tied_names(policy: Any) -> dict[str, str]:
    """Each second name of a weight, with its first. lerobot refuses a file that has such a weight twice."""
    first = {weight: name for name, weight in policy.named_parameters()}
    every = policy.named_parameters(remove_duplicate=False)
    return {name: first[weight] for name, weight in every if name != first[weight]}


def _keep_what_is_read(config: Any, cameras: Mapping[str, str], stats: Stats) -> None:
    """A fine-tune declares its base's state size, and columns of its dataset that the policy never reads."""
    inputs = {}
    for key, feature in config.input_features.items():
        if key == OBS_STATE:
            sizes = [len(values) for name, values in stats.get(key, {}).items() if name != "count" and values.ndim]
            inputs[key] = dataclasses.replace(feature, shape=(sizes[0],)) if sizes else feature
        elif key in cameras:
            inputs[cameras[key]] = feature
    placeholders = [key for key in config.image_features if is_placeholder(key) and key not in cameras]
    if hasattr(config, "empty_cameras") and any(map(is_placeholder, cameras)):
        config.empty_cameras = len(placeholders)
    config.input_features = inputs | {key: config.input_features[key] for key in placeholders}


def _stock_dtypes(bare: Any, config: Any) -> dict[str, torch.dtype]:
    """lerobot copies a file's weights into the model as it was built. It builds a downloaded backbone in bf16."""
    dtypes = {name: weight.dtype for name, weight in bare.named_parameters() if weight.dtype != torch.float32}
    if getattr(config, "load_vlm_weights", False) and not Path(config.vlm_model_name).is_dir():
        dtypes |= {name: torch.bfloat16 for name, _ in bare.named_parameters() if ".vlm." in name}
    return dtypes


def _fill(policy: Any, config: Any, folder: Path) -> tuple[Any, dict[str, Tensor], Stats]:
    base = _peft_base(folder)
    weights = read_weights(base)
    embedded = take_embedded_stats(weights, config)
    weights = _lerobot_names(policy, weights)
    for names in _tied_names(policy).items():  # a file has such a weight under either name
        for stored in set(names) & weights.keys():
            weights = dict.fromkeys(names, weights[stored]) | weights
    install(policy, weights, base)
    if base != folder:
        policy = merge_peft_adapter(policy, folder)
        merged = policy.state_dict()
        weights = {name: old if merged[name].equal(old.float()) else merged[name] for name, old in weights.items()}
    return policy, weights, embedded


def read_config(folder: Path, warn: bool = True) -> Any:
    """The checkpoint's config, set up for the CPU, and without settings that this lerobot no longer has."""
    file = folder / "config.json"
    raw = read_json(file)
    kind = raw.get("type")
    require(kind in PreTrainedConfig.get_known_choices(), f"{file} is not a lerobot policy's: its type is {kind!r}.")
    known = {field.name for field in dataclasses.fields(PreTrainedConfig.get_choice_class(kind))} | {"type"}
    if warn and (unknown := sorted(raw.keys() - known)):
        log.warning("Ignoring settings in %s that this lerobot does not have: %s", file, ", ".join(unknown))
    raw = {key: value for key, value in raw.items() if key in known} | {"device": "cpu", "use_peft": False}
    if "vlm_model_name" in raw and (folder / BACKBONE / "config.json").is_file():
        raw["vlm_model_name"] = str(folder / BACKBONE)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(raw))
        try:
            config = PreTrainedConfig.from_pretrained(scratch)
        except Exception as error:
            raise FlowRLError(f"{file} is not valid: {error.__cause__ or error}. Correct or restore it.") from error
    config.pretrained_path = None
    for key, limit in _LIMITS.items():
        value = getattr(config, key, 1)
        require(1 <= value <= limit, f"{file} has {key}={value}, but it has to be from 1 to {limit:,}. Correct it.")
    require(config.image_features and config.action_feature, f"{file} lists no camera or no action. Restore it.")
    for key, camera in config.image_features.items():
        if len(camera.shape) == 3 and camera.shape[2] == 3 != camera.shape[0]:  # as a dataset declares it
            config.input_features[key] = dataclasses.replace(camera, shape=(3, *camera.shape[:2]))
    return config


def _peft_base(folder: Path) -> Path:
    """The folder with the full weights: another one, if this holds a PEFT adapter."""
    file = folder / "adapter_config.json"
    if not file.is_file():
        return folder
    adapter = read_json(file)
    base = adapter.get("base_model_name_or_path")
    require(base, f"{file} names no base model. Set its base_model_name_or_path.")
    try:
        return locate(base, adapter.get("revision"))
    except FlowRLError as error:
        raise FlowRLError(f"Cannot find the base_model_name_or_path of {file}: {error}") from error


def _build(config: Any, folder: Path) -> Any:
    """The bare architecture. Every weight comes from the checkpoint, so none is downloaded, initialised or compiled."""
    from transformers.initialization import no_init_weights

    bare = copy.copy(config)
    for option in ("load_vlm_weights", "compile_model", "gradient_checkpointing"):
        if hasattr(bare, option):
            setattr(bare, option, False)
    try:
        with no_init_weights(), contextlib.redirect_stdout(io.StringIO()):
            return get_policy_class(config.type)(bare)
    except ImportError as error:
        raise FlowRLError(f"Cannot build a {config.type} policy: {error}") from error
    except (OSError, ValueError) as error:
        raise FlowRLError(
            f"Cannot build the model that {folder / 'config.json'} describes: {error}\nIf its vlm_model_name is a "
            f"folder that has moved, correct it, or copy that folder to {folder / BACKBONE}."
        ) from error


def _lerobot_names(policy: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Accept weights that were converted from openpi, or saved before transformers flattened its vision towers."""
    if hasattr(policy, "_fix_pytorch_state_dict_keys"):
        weights = policy._fix_pytorch_state_dict_keys(weights, policy.config)
        weights = {f"model.{name.removeprefix('model.')}": tensor for name, tensor in weights.items()}
    return {name.replace("vision_tower.vision_model.", "vision_tower."): tensor for name, tensor in weights.items()}


def backbone_files(folder: Path) -> dict[str, bytes]:
    texts = (file for file in folder.iterdir() if file.suffix in (".json", ".txt", ".jinja", ".model"))
    return {file.name: file.read_bytes() for file in texts if not re.fullmatch(r"\..*|.*\.index\.json", file.name)}


def _local_backbone(config: Any) -> dict[str, bytes]:
    name = getattr(config, "vlm_model_name", None)
    return backbone_files(Path(name)) if name and Path(name).is_dir() else {}
