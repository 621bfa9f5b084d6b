"""What the rest of flowrl needs from a flow-matching policy."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lerobot.utils.constants import ACTION, OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS, OBS_STATE
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import DynamicCache

from flowrl.adapters.prefix import STEM, Encoded, Prefix, Velocity
from flowrl.base.devices import to_device
from flowrl.base.errors import require
from flowrl.checkpoints.checkpoint import Checkpoint


@dataclass
class Passes:
    """Observations that went through the backbone. One whose gradient is wanted counts twice."""

    count: float = 0
    share_after_stem: float = 1  # of the backbone's work, which is all that a pass from a stem or back to it takes


class Adapter(ABC):
    """A subclass sets the attributes below and writes `encode` and `velocity`. Time runs from 1 (noise) to 0.

    The other methods suit pi0 and its relatives, SmolVLA among them. A policy with other inputs overrides `preprocess`
    and `truncates_at`, and one that is sampled another way `step` and `predict_clean`.
    """

    model_name = "model"
    """The attribute of lerobot's policy that holds its network."""
    trained_modules: tuple[str, ...]
    """Submodules of that network which RL changes. Everything else is frozen."""
    backbone_modules: tuple[str, ...] = ()
    """Those that `unfreeze_backbone` adds: all that `encode` runs, except the vocabulary's embeddings."""
    prefix_type: type[Encoded] = Prefix
    """What `encode` returns."""
    steps: int
    """K, the number of denoising steps."""
    length: int
    """How many positions of a chunk have to be computed to get the executed ones."""
    expert_dtype = torch.float32
    """What `velocity` may compute in. The weights and their gradients stay in fp32."""
    uses_graphs = False
    """Whether denoising is replayed as a CUDA graph."""
    stem_layers: int | None = None
    """How many of the vision encoder's first layers stay frozen under trained ones. Their output is the stem."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.policy = checkpoint.policy.requires_grad_(False).eval()
        for name in self.trained_modules:
            self.model.get_submodule(name).float().requires_grad_(True)
        self.passes = Passes()  # shared with this adapter's views and twins
        self._merged_into: frozenset[str] = frozenset()
        self.config = self.policy.config
        self.device = next(self.policy.parameters()).device
        self.executed: int = self.config.n_action_steps
        self.action_size: int = self.config.action_feature.shape[0]
        self.padded_size: int = self.config.max_action_dim

    @property
    def model(self) -> Any:
        return getattr(self.policy, self.model_name)

    @property
    def noise_shape(self) -> tuple[int, int]:
        """Of the noise that lerobot's own sampling starts from, (H, D)."""
        return self.config.chunk_size, self.padded_size

    @property
    def learned_length(self) -> int:
        """How many of the `length` positions a demonstration gives actions for."""
        return self.length

    def over_the_whole_chunk(self) -> Self:
        """A view with the same weights that computes every position, for losses that cover them all."""
        view = copy.copy(self)
        view.length = max(self.length, self.config.chunk_size)
        return view

    @abstractmethod
    def encode(self, batch: dict[str, Any]) -> Encoded:
        """Run the backbone on a preprocessed batch."""

    @abstractmethod
    def velocity(self, prefix: Any) -> Velocity:
        """Bind the expert to a prefix. The result is valid until the weights change."""

    @abstractmethod
    def use_bf16_backbone(self) -> None: ...

    def prefix_of(
        self, observations: Mapping[str, np.ndarray], instructions: Sequence[str], stem: Tensor | None = None
    ) -> Encoded:
        """Their `stem` takes the place of the observations' images."""
        batch = self.preprocess(observations, instructions)
        prefix = self.encode(batch if stem is None else batch | {STEM: stem})
        forward = 1 if stem is None else self.passes.share_after_stem
        backward = self.passes.share_after_stem * any(tensor.requires_grad for tensor in prefix.tensors().values())
        self.passes.count += len(prefix) * (forward + backward)
        return prefix

    def use_bf16_expert(self) -> None:
        self.expert_dtype = torch.bfloat16

    def step(self, x: Tensor, v: Tensor) -> Tensor:
        """One step of sampling without exploration: Euler's."""
        return x - v / self.steps

    def predict_clean(self, velocity: Velocity, x: Tensor, t: Tensor) -> Tensor:
        """The model's estimate of where the flow ends, from x (B, S, positions, D) at t (B, S)."""
        return x - t[..., None, None] * velocity(x, t)

    def can_be_graphed(self) -> bool:
        """Whether `velocity` never copies from the host, as lerobot's own `denoise_step` does."""
        return False

    def move_to(self, device: torch.device) -> None:
        self.policy.to(device)
        self.device = next(self.policy.parameters()).device

    def preprocess(
        self, observations: Mapping[str, np.ndarray], instructions: Sequence[str], actions: np.ndarray | None = None
    ) -> dict[str, Any]:
        """The input of `encode`, with the normalised state under lerobot's key. `actions` (B, N, A) are for `target`.

        The images may be left out, where only the state or the actions are wanted.
        """
        batch = to_batch(observations, instructions, self.config, self.device)
        batch = self.checkpoint.processors.pre(
            batch if actions is None else batch | {ACTION: torch.from_numpy(actions)}
        )
        used = batch[OBS_LANGUAGE_ATTENTION_MASK].any(0)  # the prompts' common padding is left out
        return batch | {key: batch[key][:, used] for key in (OBS_LANGUAGE_TOKENS, OBS_LANGUAGE_ATTENTION_MASK)}

    def truncates_at(self, instruction: str, state: np.ndarray) -> int | None:
        """The number of tokens at which the tokenizer cuts this instruction short, if it does."""
        both = self.preprocess({OBS_STATE: np.stack([state, state])}, [instruction, f"{instruction} and more"])
        whole, longer = both[OBS_LANGUAGE_ATTENTION_MASK].sum(1).tolist()
        return whole if whole == longer else None

    def target(self, batch: dict[str, Any]) -> Tensor:
        """Where the flow should end, (B, N, D), for the actions in a preprocessed batch."""
        return F.pad(batch[ACTION].float(), (0, self.padded_size - self.action_size))

    def postprocess(self, chunk: Tensor) -> np.ndarray:
        """From the model's (B, N, A) output to env units. Relative actions refer to the last preprocessed batch."""
        return self.checkpoint.processors.post(chunk).cpu().numpy()

    def to_env_units(self, chunk: Tensor, states: np.ndarray) -> np.ndarray:
        """`postprocess`, for a chunk that was chosen in these states without the policy's preprocessor."""
        self.checkpoint.processors.anchor_relative_actions(torch.from_numpy(states).to(self.device))
        return self.postprocess(chunk.to(self.device))

    @torch.no_grad()
    def from_env_units(self, actions: np.ndarray, states: np.ndarray) -> Tensor:
        """The reverse of that, on the CPU."""
        batch = self.preprocess({OBS_STATE: states}, ["-"] * len(states), actions.astype(np.float32))
        return self.target(batch)[..., : self.action_size].cpu()

    def unfreeze_backbone(self) -> None:
        for module in self._backbone().values():
            module.requires_grad_(True)
        self.policy.float()

    def keep_a_stem(self, trained_layers: int) -> tuple[str, ...]:
        """Leave all but the vision encoder's last layers frozen, if this policy can. Returns the frozen modules."""
        return ()

    def open_backbone_to_merges(self, vision_layers: int | None = None) -> dict[str, nn.Linear]:
        """Its linear layers after the stem, by name. They get no gradient, but count as trained from now on."""
        stem = () if vision_layers is None else self.keep_a_stem(vision_layers)
        frozen = tuple(f"{self.model_name}.{name}." for name in stem)
        modules = (each for name, module in self._backbone().items() for each in module.named_modules(prefix=name))
        linears = {name: each for name, each in modules if type(each) is nn.Linear and not name.startswith(frozen)}
        self._merged_into = frozenset(f"{name}.weight" for name in linears)
        return linears

    def _backbone(self) -> dict[str, nn.Module]:
        require(self.backbone_modules, f"A {self.config.type} backbone cannot be trained. Leave it frozen.")
        return {f"{self.model_name}.{name}": self.model.get_submodule(name) for name in self.backbone_modules}

    def trained(self) -> dict[str, nn.Parameter]:
        """The weights that training changes."""
        weights = self.policy.named_parameters()
        return {name: weight for name, weight in weights if weight.requires_grad or name in self._merged_into}

    def is_of_the_expert(self, name: str) -> bool:
        return name.startswith(tuple(f"{self.model_name}.{module}." for module in self.trained_modules))

    def trains_backbone(self) -> bool:
        return not all(map(self.is_of_the_expert, self.trained()))

    def save(self, folder: Path, home: Path | None = None) -> None:
        self.checkpoint.save(folder, self.trained(), home)

    @torch.no_grad()
    def set_trained(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in self.trained().items():
            weight.copy_(weights[name])

    def copy_trained(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.trained().items()}

    def twin(self) -> Self:
        """An adapter with an expert of its own and the same backbone in memory."""
        trained = self.trained()
        shared = {id(weight): weight for name, weight in self.policy.named_parameters() if name not in trained}
        twin = copy.copy(self)
        twin.policy = copy.deepcopy(self.policy, shared)
        return twin


def to_batch(
    observations: Mapping[str, np.ndarray], instructions: Sequence[str], config: Any, device: torch.device
) -> dict[str, Any]:
    """From batched arrays under lerobot's keys, with (B, height, width, 3) uint8 images, to a preprocessor's input."""
    batch: dict[str, Any] = {"task": list(instructions)}
    for key in config.input_features.keys() & observations.keys():
        tensor = to_device(torch.from_numpy(observations[key]), device)
        batch[key] = tensor.permute(0, 3, 1, 2).contiguous().float().div_(255) if tensor.ndim == 4 else tensor
    return batch


def prefix_from_cache(cache: Any, mask: Tensor, features: Tensor, state: Tensor) -> Prefix:
    keys, values = (torch.stack([getattr(layer, name) for layer in cache.layers], 1) for name in ("keys", "values"))
    return Prefix(keys, values, mask.bool(), features, state.float())


def stock_velocity(denoise_step: Callable[..., Tensor], prefix: Prefix, chunk: int) -> Velocity:
    """The velocity through a policy's own `denoise_step`, one step at a time and over the whole chunk."""
    layers = list(zip(prefix.keys.float().unbind(1), prefix.values.float().unbind(1), strict=True))

    def one(x: Tensor, t: Tensor) -> Tensor:
        # Stock code appends to the cache it is given, which would link the autograd graphs of different steps.
        whole = F.pad(x, (0, 0, 0, chunk - x.shape[1]))
        v = denoise_step(prefix_pad_masks=prefix.mask, past_key_values=DynamicCache(layers), x_t=whole, timestep=t)
        return v[:, : x.shape[1]]

    return lambda x, t: torch.stack(list(map(one, x.unbind(1), t.expand(len(x), -1).unbind(1))), dim=1)
