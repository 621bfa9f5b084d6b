"""What every adapter promises, on small models made of lerobot's real classes."""

import importlib

import numpy as np
import pytest
import torch
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from safetensors.torch import load_file, save_file

from flowrl.algorithms.settings import GRPOConfig, PPOConfig
from flowrl.base.errors import FlowRLError
from flowrl.policy.noise.settings import ReinFlowConfig, SDEConfig, SmoothConfig
from flowrl.starter.model import write_backbone
from support.commands import COACH, run_command, toy_arguments, train
from support.groot import save_groot
from support.models import flow, flowrl_actions, load, observations, stock_actions, unit_stats
from support.rollouts import explore, make_learner, update

NOISES = [ReinFlowConfig(), SmoothConfig(), SDEConfig()]


def shrink(patch, kind):
    """No config gives a small pi0, so its sizes are changed on the way to the constructors."""
    module = importlib.import_module(f"lerobot.policies.{kind}.modeling_{kind}")
    backbone, expert = module.PaliGemmaForConditionalGenerationWithPiGemma, module.PiGemmaForCausalLM

    def small_backbone(config):
        vision = config.vision_config
        vision.hidden_size, vision.intermediate_size, vision.projection_dim = 16, 32, 32
        vision.num_hidden_layers, vision.num_attention_heads, config.text_config.vocab_size = 1, 2, 320
        return backbone(config=config)

    def small_expert(config):
        config.vocab_size = 320
        return expert(config=config)

    patch.setattr(module, "get_gemma_config", lambda _: module.GemmaConfig(32, 2, 64, 8, 1, 8))
    patch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", small_backbone)
    patch.setattr(module, "PiGemmaForCausalLM", small_expert)


@pytest.fixture(scope="module", params=["smolvla", "pi0", "pi05", "groot"])
def folder(request, tmp_path_factory, tiny):
    if request.param == "smolvla":
        yield tiny
        return
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "groot":
        yield save_groot(root)
        return
    write_backbone(root / "tokenizer")
    config = PreTrainedConfig.get_choice_class(request.param)(
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (3,)),
            "observation.images.top": PolicyFeature(FeatureType.VISUAL, (3, 64, 64)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        image_resolution=(28, 28),
        chunk_size=6,
        n_action_steps=4,
        num_inference_steps=3,
        text_tokenizer_name=str(root / "tokenizer"),
        dtype=torch.float32,
        device="cpu",
    )
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, request.param)
        torch.manual_seed(0)
        policy = get_policy_class(request.param)(config)
        with torch.no_grad():  # some gates start at zero, which would hide the prefix from the expert
            for weight in policy.parameters():
                weight += 0.1 * torch.randn_like(weight)
        for part in (policy, *make_pre_post_processors(config, dataset_stats=unit_stats())):
            part.save_pretrained(root / "model")
        yield root / "model"


def test_without_noise_it_equals_stock(folder):
    adapter = load(folder)
    np.testing.assert_allclose(flowrl_actions(adapter), stock_actions(folder, adapter), atol=1e-5)


@pytest.mark.parametrize("noise", NOISES, ids=type)
def test_the_ratio_is_one_after_shuffling_and_at_any_batch_size(folder, noise):
    policy = flow(load(folder), noise)
    rollout = explore(policy, episodes=7)
    order = torch.randperm(len(rollout.prefixes))
    assert len({int(rollout.prefixes.gather([row]).mask.sum()) for row in order.tolist()}) > 1
    for rows in (order, order[:1], order[1:4]):
        chain = rollout.chain.map(lambda tensor, rows=rows: tensor[rows])
        now = policy.log_prob(rollout.prefixes.gather(rows.tolist()), chain)
        assert (now - chain.distribution.log_prob(chain.draw)).abs().max() < 2e-3


@pytest.mark.parametrize("noise", NOISES, ids=type)
@pytest.mark.parametrize("algo", [PPOConfig(), GRPOConfig(group_size=4)], ids=type)
def test_only_the_expert_and_sigma_move(folder, noise, algo):
    adapter = load(folder)
    policy = flow(adapter, noise)
    before = {name: tensor.clone() for name, tensor in adapter.policy.state_dict().items()}
    sigma, rollout = policy.noise.sigma().detach(), explore(policy, group=4)
    for n, episode in enumerate(rollout.episodes):
        episode.success = episode.held = n % 2 == 0
    update(make_learner(policy, algo, noise.train_steps), rollout)

    moved = {name for name, tensor in adapter.policy.state_dict().items() if not tensor.equal(before[name])}
    assert moved == set(adapter.trained())
    assert all(any(part in name for part in ("lm_expert", "gemma_expert", "action_", "time_mlp")) for name in moved)
    assert (policy.noise.sigma() != sigma).all() == noise.learn


def test_the_teachers_chunks_get_their_units_without_the_preprocessor(folder):
    adapter = load(folder)
    chunk, states = torch.rand(2, adapter.executed, 2), np.ones((2, 3), np.float32)
    actions = adapter.to_env_units(chunk, states)
    adapter.preprocess({"observation.state": states}, ["Go."] * 2)
    assert np.array_equal(actions, adapter.postprocess(chunk))


def test_stock_loads_what_was_saved(folder, tmp_path):
    adapter = load(folder)
    base = flowrl_actions(adapter)
    adapter.set_trained({name: weight + 0.01 * torch.randn_like(weight) for name, weight in adapter.trained().items()})
    adapter.save(tmp_path / "saved")
    stock = stock_actions(tmp_path / "saved", adapter)
    np.testing.assert_allclose(stock, flowrl_actions(adapter), atol=1e-5)
    assert np.abs(stock - base).max() > 0.01


@pytest.mark.slow
def test_the_train_command_takes_it(folder, tmp_path):
    assert run_command("train", toy_arguments(folder, "run", "train.iterations=2")) == 0
    before, after = load(folder).trained(), load(tmp_path / "run").trained()
    assert not any(weight.equal(after[name]) for name, weight in before.items())


@pytest.mark.slow
def test_the_coach_teaches_it_and_stock_lerobot_plays_the_result(folder, tmp_path):
    toy = ["env=gym", "env.id=support.toy:Open-v0", "expert=support.toy:steady", "simulator_state=true"]
    assert run_command("demos", [*toy, "episodes=20", "dir=data"]) == 0
    settings = ["algo.demonstrations=data", "algo.teach_steps=30", "algo.teach_lr=0.02", "algo.practice_noise=0.1"]
    settings += ["demos.dataset=data", "demos.batch=2", "train.iterations=1", "eval.episodes=24"]
    summary = train(folder, tmp_path / "run", *COACH, *settings, "eval.validation_episodes=0")
    assert summary["baseline"]["successes"] < 18
    assert summary["final"]["successes"] > 22


def test_groot_keeps_the_order_of_cameras_that_are_renamed(tmp_path):
    folder = save_groot(tmp_path, cameras=("a", "b"))
    original, renamed = load(folder), load(folder, cameras={"a": "z", "b": "y"})
    renamed.save(tmp_path / "saved")
    np.testing.assert_allclose(stock_actions(tmp_path / "saved", renamed), flowrl_actions(original), atol=1e-5)


def test_a_bf16_backbone_leaves_the_expert_exact(folder):
    exact, mixed = load(folder), load(folder, backbone_dtype="bfloat16")
    largest = max(mixed.encode(mixed.preprocess(*observations(mixed))).tensors().values(), key=torch.numel)
    assert largest.dtype == torch.bfloat16
    assert all(weight.equal(exact.trained()[name]) for name, weight in mixed.trained().items())
    np.testing.assert_allclose(flowrl_actions(mixed), flowrl_actions(exact), atol=0.1)


def test_a_missing_weight_is_refused(folder, tmp_path):
    load(folder).save(tmp_path / "saved")
    weights = load_file(tmp_path / "saved/model.safetensors")
    *_, missing = load(folder).trained()
    del weights[missing]
    save_file({name: tensor.clone() for name, tensor in weights.items()}, tmp_path / "saved/model.safetensors")
    with pytest.raises(FlowRLError, match=f"lacks weights: {missing}"):
        load(tmp_path / "saved")
