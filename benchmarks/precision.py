"""How far each reduced precision moves a policy's actions from fp32's, beside stock lerobot's own bf16."""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
import torch

from flowrl.adapters.loading import load_adapter
from flowrl.adapters.settings import PolicyConfig
from flowrl.policy.flow import FlowRL
from flowrl.simulation.contract import STATE
from flowrl.simulation.simulator import as_vector, images_in
from measure import timed
from runner import provenance, report

EXACT, LEEWAY = 1e-3, 1.5  # the error allowed in fp32; and otherwise, as a multiple of stock's


@torch.no_grad()
def errors(path: str | None, device: str, starts: int = 8) -> dict:
    """Each error is the length of the difference between two sets of first chunks, over the length of fp32's."""
    adapter = load_adapter(PolicyConfig(path, device=device, backbone_dtype="float32", cuda_graphs=True))
    side = next(iter(adapter.config.image_features.values())).shape[-1]
    with gymnasium.make("flowrl/SO101Pick-v0", disable_env_checker=True, image_size=side) as env:
        seen = [env.reset(seed=seed)[0] for seed in range(starts)]
        rows = [images_in(each) | {STATE: as_vector(each["agent_pos"])} for each in seen]
        stacked = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
        batch = adapter.preprocess(stacked, [env.task_description] * starts)
    shape = (starts, *adapter.noise_shape)
    latent = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(adapter.device)
    policy, start = FlowRL(adapter), latent[:, : adapter.length]

    def stock() -> torch.Tensor:
        return adapter.policy.predict_action_chunk(batch, noise=latent.clone())[:, : adapter.executed].float()

    def ours() -> torch.Tensor:
        return policy.sample_eagerly(adapter.encode(batch), start)[0]

    exact, chunks, graphs = stock(), {"fp32": ours()}, {}
    if policy.graphs:
        prefix = adapter.encode(batch)
        chunks["fp32_graph"] = policy.sample(prefix, start)[0]
        graphs["captured"] = policy.graphs.enabled
        graphs["seconds"] = timed(lambda: policy.sample(prefix, start), adapter.device)
        graphs["eager_seconds"] = timed(lambda: policy.sample_eagerly(prefix, start), adapter.device)
    adapter.use_bf16_backbone()
    chunks["bf16_backbone"] = ours()
    adapter.expert_dtype = torch.bfloat16
    chunks["bf16"] = ours()
    adapter.policy.model.vlm_with_expert.bfloat16()
    chunks["stock_bf16"] = stock()

    found = {name: ((chunk - exact).norm() / exact.norm()).item() for name, chunk in chunks.items()}
    limits = {name: EXACT if name.startswith("fp32") else LEEWAY * found["stock_bf16"] for name in found}
    passed = adapter.fused and all(found[name] <= limits[name] for name in found)
    return {"passed": passed, "fused": adapter.fused, "errors": found, "graphs": graphs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", help="a SmolVLA for so101_pick; default: the starter")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", type=Path)
    flags = parser.parse_args()
    report(errors(flags.policy, flags.device) | provenance(), flags.json)
