"""The checkpoints that people arrive with."""

import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub.utils import filter_repo_objects
from lerobot.processor import AbsoluteActionsProcessorStep, RelativeActionsProcessorStep
from safetensors.torch import load_file, save_file

from flowrl.adapters.settings import PolicyConfig
from flowrl.adapters.stock import StockPolicy
from flowrl.base.errors import FlowRLError
from flowrl.config import build
from flowrl.envs.so101.settings import SO101Config
from support.commands import run_command, toy_arguments
from support.models import flowrl_actions, latent, load, observations, save_smolvla, stock_actions, unit_stats

IMAGES = "observation.images."


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


@pytest.fixture
def same_as_tiny(adapter):
    def check(path, **options):
        np.testing.assert_array_equal(flowrl_actions(load(path, **options)), flowrl_actions(adapter))

    return check


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def edit_weights(folder, change):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors")


def test_a_tiny_change_survives_with_a_bf16_backbone(tmp_path):
    base = save_smolvla(tmp_path / "base", "bfloat16")
    adapter = load(base)
    changed = {name: weight + 1e-6 for name, weight in adapter.copy_trained().items()}
    adapter.set_trained(changed)
    adapter.save(tmp_path / "saved")
    assert all(weight.equal(changed[name]) for name, weight in load(tmp_path / "saved").trained().items())

    before, after = (load_file(folder / "model.safetensors") for folder in (base, tmp_path / "saved"))
    assert before["model.vlm_with_expert.lm_expert.norm.weight"].dtype == torch.bfloat16
    for name in before.keys() - changed.keys():
        assert after[name].dtype == before[name].dtype
        assert after[name].equal(before[name])


def test_the_stock_policy_acts_as_lerobot_does_in_bf16_and_notices_other_weights(tmp_path):
    adapter = load(save_smolvla(tmp_path / "base", "bfloat16"))
    adapter.set_trained({name: weight + 1e-3 for name, weight in adapter.copy_trained().items()})
    adapter.save(tmp_path / "saved")
    actions = StockPolicy.of(adapter).act(*observations(adapter), latent(adapter))
    assert np.array_equal(actions, stock_actions(tmp_path / "saved", adapter))
    with pytest.raises(FlowRLError, match="other weights"):
        StockPolicy(tmp_path / "base", adapter)


@pytest.mark.parametrize("named", ["", "checkpoints", "checkpoints/last", "checkpoints/010000/pretrained_model"])
def test_lerobot_train_folders(tiny, tmp_path, same_as_tiny, named):
    shutil.copytree(tiny, tmp_path / "run/checkpoints/010000/pretrained_model")
    (tmp_path / "run/checkpoints/002000/pretrained_model").mkdir(parents=True)
    if named:
        (tmp_path / "run/checkpoints/last").symlink_to("010000")
    same_as_tiny(tmp_path / "run" / named)


def test_a_hub_id_with_a_revision(tiny, tmp_path, monkeypatch, same_as_tiny):
    cached = tmp_path / "hub/models--someone--policy"
    shutil.copytree(tiny, cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/v2").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "someone").mkdir()  # a local folder that is named like the owner
    same_as_tiny("someone/policy@v2")
    same_as_tiny("someone/policy", revision="v2")
    with pytest.raises(FlowRLError, match="hub did not serve it"):
        load("someone/policy@v3")


def test_saved_on_cuda_compiled_and_by_an_older_lerobot(copy, same_as_tiny):
    edit_json(copy / "config.json", lambda config: config.update(device="cuda", a_removed_setting=1))
    file = copy / "policy_preprocessor.json"
    file.write_text(file.read_text().replace('"cpu"', '"cuda"'))
    edit_weights(
        copy, lambda weights: {name.replace("model.", "model._orig_mod.", 1): w for name, w in weights.items()}
    )
    same_as_tiny(copy)


def test_stale_shapes_and_unread_columns_are_inherited_from_a_base(copy, same_as_tiny):
    def inherit(config):
        config["input_features"]["observation.state"]["shape"] = [6]
        config["input_features"]["observation.environment_state"] = {"type": "ENV", "shape": [9]}

    edit_json(copy / "config.json", inherit)
    same_as_tiny(copy)


def test_an_inherited_image_size_gives_way_to_the_models_and_the_datasets(copy, tmp_path, capsys):
    edit_json(copy / "config.json", lambda config: config["input_features"][f"{IMAGES}top"].update(shape=[3, 256, 256]))
    policy = PolicyConfig(str(copy))
    assert build.env_for(SO101Config(), policy).image_size == [64, 64]
    assert run_command("check", toy_arguments(copy, "run", "episodes=1", "env.kwargs.size=32")) == 0

    (tmp_path / "data/meta").mkdir(parents=True)
    info = {
        "codebase_version": "v3.0",
        "fps": 25,
        "features": {f"{IMAGES}top": {"dtype": "video", "shape": [48, 64, 3]}},
    }
    (tmp_path / "data/meta/info.json").write_text(json.dumps(info))
    (copy / "train_config.json").write_text(json.dumps({"dataset": {"root": str(tmp_path / "data")}}))
    assert build.env_for(SO101Config(), policy).image_size == [48, 64]
    assert run_command("check", toy_arguments(copy, "run", "episodes=1")) == 0
    assert "has 25 fps, and the env runs at 10" in capsys.readouterr().err


def test_a_real_camera_with_a_placeholders_name_is_kept(tmp_path):
    def rename(policy, pre, post):
        pre.steps[0].rename_map = {f"{IMAGES}front": f"{IMAGES}camera1", f"{IMAGES}wrist": f"{IMAGES}empty_camera_0"}

    base = save_smolvla(tmp_path / "base", cameras=("camera1",), empty_cameras=1, edit=rename)
    adapter = load(base, [f"{IMAGES}front", f"{IMAGES}wrist"])
    seen = observations(adapter)
    assert list(seen[0]) == ["observation.state", f"{IMAGES}front", f"{IMAGES}wrist"]
    np.testing.assert_allclose(flowrl_actions(adapter), stock_actions(base, adapter, seen), atol=1e-5)
    adapter.save(tmp_path / "saved")
    np.testing.assert_allclose(flowrl_actions(adapter), stock_actions(tmp_path / "saved", adapter, seen), atol=1e-5)


def test_only_the_chosen_model_of_a_hub_repository_is_fetched_and_only_once(tiny, tmp_path, monkeypatch, same_as_tiny):
    for step in ("001000", "002000"):
        shutil.copytree(tiny, tmp_path / f"hub/checkpoints/{step}/pretrained_model")
    (tmp_path / "hub/checkpoints/002000/optimizer.safetensors").touch()
    names = [file.relative_to(tmp_path / "hub").as_posix() for file in (tmp_path / "hub").rglob("*.*")]
    calls = []

    def serve(repo, revision, **patterns):
        calls.append(list(filter_repo_objects(names, **patterns)))
        for name in calls[-1]:
            (tmp_path / "cache" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(tmp_path / "hub" / name, tmp_path / "cache" / name)
        return tmp_path / "cache"

    monkeypatch.setattr("huggingface_hub.snapshot_download", serve)
    same_as_tiny("someone/run")
    same_as_tiny("someone/run")
    configs, model = calls
    assert all(name.endswith("config.json") for name in configs)
    assert all(name.startswith("checkpoints/002000/pretrained_model/") for name in model)


def test_the_layout_from_before_processors(copy, same_as_tiny):
    for file in copy.glob("policy_*"):
        file.unlink()
    stats = unit_stats()
    buffers = {
        f"{module}.buffer_{key.replace('.', '_')}.{name}": stats[key][name].clone()
        for module, key in [
            ("normalize_inputs", "observation.state"),
            ("normalize_targets", "action"),
            ("unnormalize_outputs", "action"),
        ]
        for name in ("mean", "std")
    }
    edit_weights(copy, lambda weights: weights | buffers)
    same_as_tiny(copy)


def test_a_flowrl_output_after_it_has_moved(tmp_path, same_as_tiny):
    base = save_smolvla(tmp_path / "old/base")
    load(base).save(tmp_path / "old/saved")
    shutil.move(tmp_path / "old/saved", tmp_path / "new")
    shutil.rmtree(tmp_path / "old")
    same_as_tiny(tmp_path / "new")


def test_a_peft_adapter_is_merged(tiny, copy, tmp_path):
    peft = pytest.importorskip("peft")
    source = load(tiny)
    before = flowrl_actions(source)
    lora = peft.LoraConfig(r=2, target_modules=r".*(lm_expert.*q_proj|state_proj)", init_lora_weights=False)
    peft.get_peft_model(source.policy, lora).save_pretrained(copy)
    expected = flowrl_actions(source)
    (copy / "model.safetensors").unlink()
    edit_json(copy / "adapter_config.json", lambda config: config.update(base_model_name_or_path=str(tiny)))
    edit_json(copy / "config.json", lambda config: config.update(use_peft=True))

    adapter = load(copy)
    adapter.save(tmp_path / "saved")
    assert np.abs(expected - before).max() > 0.01
    np.testing.assert_allclose(flowrl_actions(adapter), expected, atol=1e-4)
    np.testing.assert_allclose(stock_actions(tmp_path / "saved", adapter), expected, atol=1e-4)


@pytest.mark.parametrize("how", ["mapping", "saved rename map"])
def test_renamed_cameras_keep_their_order_and_an_unused_one_goes(tmp_path, how):
    def rename(policy, pre, post):
        if how != "mapping":
            pre.steps[0].rename_map = {f"{IMAGES}wrist": f"{IMAGES}camera1", f"{IMAGES}front": f"{IMAGES}camera2"}

    base = save_smolvla(tmp_path / "base", cameras=("camera1", "camera2", "camera3"), edit=rename)
    cameras = {"camera2": "front", "camera1": "wrist"} if how == "mapping" else {}
    adapter = load(base, [f"{IMAGES}front", f"{IMAGES}wrist"], cameras=cameras)
    adapter.save(tmp_path / "saved")

    saved = json.loads((tmp_path / "saved/config.json").read_text())["input_features"]
    assert list(saved) == ["observation.state", f"{IMAGES}wrist", f"{IMAGES}front"]
    arrays, instructions = observations(adapter)
    original = {key.replace("wrist", "camera1").replace("front", "camera2"): value for key, value in arrays.items()}
    expected = stock_actions(base, adapter, (original, instructions))
    np.testing.assert_allclose(stock_actions(tmp_path / "saved", adapter), expected, atol=1e-6)
    np.testing.assert_allclose(flowrl_actions(adapter), expected, atol=1e-5)


def test_relative_actions(tmp_path):
    def make_relative(policy, pre, post):
        pre.steps.insert(2, step := RelativeActionsProcessorStep(enabled=True))
        post.steps.insert(1, AbsoluteActionsProcessorStep(enabled=True, relative_step=step))

    absolute = load(save_smolvla(tmp_path / "absolute"))
    load(save_smolvla(tmp_path / "relative", edit=make_relative)).save(tmp_path / "saved")
    state = observations(absolute)[0]["observation.state"]
    expected = flowrl_actions(absolute) + state[:, None, :2]
    relative = load(tmp_path / "saved")
    np.testing.assert_allclose(flowrl_actions(relative), expected, atol=1e-5)
    still, elsewhere = torch.zeros(len(state), 4, 2), state + 1
    expected = absolute.to_env_units(still, elsewhere) + elsewhere[:, None, :2]
    np.testing.assert_allclose(relative.to_env_units(still, elsewhere), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("stats", "complaint"),
    [
        ({}, r"are absent \(found: none"),
        ({f"so100.buffer.{key}": value for key, value in unit_stats().items()}, "found: so100.buffer.action"),
        (
            unit_stats() | {"action": {"mean": torch.ones(2), "std": torch.tensor([1.0, 0])}},
            r"zero variance in dimensions \[1\]",
        ),
        (unit_stats(action=5), "have 5 entries, not 2"),
    ],
)
def test_unusable_stats_are_refused_and_a_dataset_mends_them(tmp_path, same_as_tiny, stats, complaint):
    folder = save_smolvla(tmp_path / "model", stats=stats)
    with pytest.raises(FlowRLError, match=f"{complaint}.*policy.stats"):
        load(folder)
    (tmp_path / "data/meta").mkdir(parents=True)
    (tmp_path / "data/meta/stats.json").write_text(json.dumps(unit_stats(), default=torch.Tensor.tolist))
    load(folder, stats=str(tmp_path / "data")).save(tmp_path / "saved")
    same_as_tiny(tmp_path / "saved")


def test_the_dataset_that_a_refusal_asks_for_is_not_refused_for_a_joint_that_never_moved(tmp_path):
    flat = {
        key: column | {"std": column["std"] * (torch.arange(len(column["std"])) > 0)}
        for key, column in unit_stats().items()
    }
    (tmp_path / "stats.json").write_text(json.dumps(flat, default=torch.Tensor.tolist))
    actions = flowrl_actions(load(save_smolvla(tmp_path / "model", stats=flat), stats=str(tmp_path / "stats.json")))
    assert np.ptp(actions[..., 0]) < 0.02 < 0.5 < np.ptp(actions[..., 1]) < 20


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda f: (f / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda f: (f / "model.safetensors").write_bytes((f / "model.safetensors").read_bytes()[:-99]), "truncated"),
        (
            lambda f: edit_weights(f, lambda w: w | {"model.state_proj.bias": w["model.state_proj.bias"] / 0}),
            "NaN or infinite weights: model.state_proj.bias",
        ),
        (lambda f: edit_weights(f, lambda w: w | {"extra": torch.ones(1)}), "unknown weights: extra"),
        (lambda f: edit_json(f / "config.json", lambda c: c.update(max_action_dim=8)), "wrongly shaped"),
        (lambda f: edit_json(f / "config.json", lambda c: c.update(chunk_size="many")), "config.json is not valid"),
        (lambda f: edit_json(f / "config.json", lambda c: c.update(type="act")), "holds a act policy"),
        (lambda f: edit_json(f / "config.json", lambda c: c.update(vlm_model_name="/gone/vlm")), "vlm_model_name"),
        (lambda f: edit_json(f / "config.json", lambda c: c.update(num_steps=10**9)), "from 1 to 1,000"),
        (lambda f: (f / "config.json").write_text("{"), "Cannot read .*config.json"),
        (lambda f: (f / "config.json").unlink(), "holds no config.json"),
        (lambda f: shutil.rmtree(f / "tokenizer"), "tokenizer/"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_damage_is_refused_by_name(copy, damage, complaint):
    damage(copy)
    with pytest.raises(FlowRLError, match=complaint):
        load(copy)


def test_code_that_a_checkpoint_names_is_not_run(copy, tmp_path, monkeypatch):
    (copy / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Step: ...")
    monkeypatch.syspath_prepend(copy)
    edit_json(copy / "config.json", lambda config: config.update(trust_remote_code=True))
    edit_json(
        copy / "policy_preprocessor.json", lambda pre: pre["steps"].append({"class": "planted.Step", "config": {}})
    )
    with pytest.raises(FlowRLError):
        load(copy)
    assert not (tmp_path / "ran").exists()
