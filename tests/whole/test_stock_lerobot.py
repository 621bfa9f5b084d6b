"""flowrl's outputs in lerobot's own commands, each in a new process and another working directory."""

import json
import shlex
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from flowrl import api
from flowrl.base.errors import FlowRLError
from flowrl.checkpoints.locate import starter_folder
from flowrl.envs.lerobot.env import LeRobotSuite
from flowrl.reports.summary import Summary
from support.commands import run_command, stock
from support.models import flow, flowrl_actions, load, save_smolvla, stock_actions
from support.processes import forked
from support.tasks import CUBE, HERE, write
from support.toy import Toy, toy


def first_recorded_chunks(recordings):
    """The first 16 actions of each episode that `lerobot-eval --eval.recording=true` played."""
    tables = [pandas.read_parquet(file) for file in sorted(recordings.glob("**/data/*/*.parquet"))]
    return np.array([np.stack(rows["action"][:16]) for table in tables for _, rows in table.groupby("episode_index")])


def first_chunks_like_lerobot_eval(path, gym_id):
    """lerobot-eval seeds torch, builds the policy, and then draws the first chunks' initial noise."""
    import torch
    from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy

    adapter, envs = load(path), [gymnasium.make(gym_id) for _ in range(2)]
    starts = [env.reset(seed=1000 + n)[0] for n, env in enumerate(envs)]
    seen = {
        f"observation.images.{name}": np.stack([each["pixels"][name] for each in starts])
        for name in starts[0]["pixels"]
    }
    seen["observation.state"] = np.stack([each["agent_pos"] for each in starts])
    prefix = adapter.encode(adapter.preprocess(seen, [env.task_description for env in envs]))
    torch.manual_seed(1000)
    noise = SmolVLAPolicy(adapter.config).model.sample_noise((2, 16, 6), "cpu")
    return adapter.postprocess(flow(adapter).sample(prefix, noise)[0])


def train(capsys, *arguments):
    """Returns the `lerobot-eval` command that the run prints."""
    short = [
        "policy.device=cpu",
        "env.workers=0",
        "env.batch=2",
        "train.iterations=1",
        "train.episodes=2",
    ]
    assert run_command("train", [*short, "eval.episodes=2", "eval.validation_episodes=0", *arguments]) == 0
    return capsys.readouterr().out.splitlines()[-1]


@pytest.mark.slow
def test_lerobot_eval_plays_the_trained_policy(tmp_path, capsys):
    run = tmp_path / "l'été 1"
    command = train(
        capsys, "env=so101_pick_color", f"run.dir={run}", "algo.lr=1e-3", "algo.kl_target=null", "algo.kl_limit=100"
    )
    assert "--eval.batch_size=2" in command
    stock(f"{command} --eval.use_async_envs=true --eval.recording=true --output_dir=out", tmp_path / "elsewhere")

    out = tmp_path / "elsewhere/out"
    assert json.loads((out / "eval_info.json").read_text())["overall"]["n_episodes"] == 2
    (instruction,) = json.loads((out / "task_descriptions.json").read_text()).values()
    assert instruction in ("Pick up the red cube.", "Pick up the blue cube.")
    played = first_recorded_chunks(out / "recordings")
    trained, base = (first_chunks_like_lerobot_eval(path, "flowrl/SO101PickColor-v0") for path in (run, None))
    np.testing.assert_allclose(played, trained, atol=0.01)
    assert np.abs(played - base).max() > 0.3


@pytest.mark.slow
def test_lerobot_eval_plays_a_users_task_file(tmp_path, capsys):
    (tmp_path / "my task.yaml").write_text(
        "instruction: Lift the ball.\nsteps: 16\ngoal: [{object: ball, lifted: 0.05}]\n"
        "objects: {ball: {shape: sphere, size: 0.03, start: {x: 0.2, y: 0}}}\n"
    )
    command = train(capsys, "env.task=my task.yaml", "run.dir=run", "train.iterations=0")
    forked(f"{command} --eval.use_async_envs=false --output_dir=out", tmp_path / "elsewhere")
    descriptions = json.loads((tmp_path / "elsewhere/out/task_descriptions.json").read_text())
    assert list(descriptions.values()) == ["Lift the ball."]


@pytest.mark.slow
def test_lerobot_eval_plays_a_suite_of_task_files_from_the_runs_copies(tmp_path, capsys):
    Path(write({"shape": "sphere", "size": 0.03, "start": HERE}, steps=16)).rename("ball.yaml")
    Path(write(CUBE, steps=20)).rename("cube.yaml")
    command = train(capsys, "env.tasks=[ball.yaml,cube.yaml]", "run.dir=run", "train.iterations=0")
    assert list(Summary.read(tmp_path / "run").final.tasks) == ["ball", "cube"]
    (tmp_path / "ball.yaml").unlink()
    forked(f"{command} --eval.use_async_envs=false --eval.recording=true --output_dir=out", tmp_path / "elsewhere")
    ball, cube = (pandas.read_parquet(file) for file in (tmp_path / "elsewhere/out").glob("**/data/*/*.parquet"))
    assert sorted([len(ball), len(cube)]) == [16, 20]  # each has its own time limit


@pytest.mark.slow
def test_lerobot_train_learns_from_the_demonstrations(tmp_path):
    assert run_command("demos", ["episodes=2", "dir=data"]) == 0
    dataset = LeRobotDataset("local/so101_pick", root=tmp_path / "data")
    assert (dataset.num_episodes, dataset.fps, dataset[0]["task"]) == (2, 30, "Pick up the cube.")
    assert dataset.features["action"]["names"][::5] == ["shoulder_pan.pos", "gripper.pos"]

    load(None).save(tmp_path / "base")
    flags = [
        f"--policy.path={tmp_path / 'base'}",
        "--dataset.repo_id=local/so101_pick",
        f"--dataset.root={tmp_path / 'data'}",
    ]
    flags += ["--steps=2", "--batch_size=2", "--num_workers=0", "--output_dir=out", "--trackio.enable=false"]
    forked(
        shlex.join(["lerobot-train", *flags, "--policy.push_to_hub=false", "--policy.device=cpu"]),
        tmp_path / "elsewhere",
    )
    before, after = load(None).trained(), load(tmp_path / "elsewhere/out").trained()
    assert not before["model.action_out_proj.weight"].equal(after["model.action_out_proj.weight"])


def test_the_starter_is_small_and_plain(monkeypatch):
    folder = starter_folder()
    assert sum(file.stat().st_size for file in folder.rglob("*")) < 10e6
    adapter = load(None)
    assert list(adapter.config.input_features) == [
        "observation.state",
        "observation.images.front",
        "observation.images.wrist",
    ]
    monkeypatch.chdir(folder.parents[1])
    np.testing.assert_allclose(flowrl_actions(adapter), stock_actions(folder, adapter), atol=1e-3)


@pytest.mark.slow
def test_pusht_through_train_and_lerobot_eval(tmp_path, capsys):
    pytest.importorskip("gym_pusht")
    import torch

    stats = {
        key: {"mean": torch.full((2,), 256.0), "std": torch.full((2,), 80.0)} for key in ("observation.state", "action")
    }
    policy = save_smolvla(tmp_path / "model", sizes=(2, 2), stats=stats)
    arguments = [f"policy.path={policy}", "+policy.cameras={top:observation.image}", "reward.dense=true"]
    command = train(capsys, "env=pusht", "env.max_steps=12", *arguments)
    forked(f"{command} --output_dir=out --eval.use_async_envs=false", tmp_path / "elsewhere")
    assert json.loads((tmp_path / "elsewhere/out/eval_info.json").read_text())["overall"]["n_episodes"] == 2


@pytest.mark.slow
def test_a_gymnasium_mujoco_env_through_train_and_lerobot_eval(tmp_path, capsys):
    pytest.importorskip("imageio")
    policy = save_smolvla(tmp_path / "model", sizes=(4, 1))
    env = ["env=gym", "env.id=InvertedPendulum-v5", "+env.kwargs={width:64,height:64}", "+env.cameras={top:render}"]
    env += ["env.state=[observation]", "env.success=terminated", "env.max_steps=8", "env.instruction=Tip it over."]
    stock(
        f"{train(capsys, f'policy.path={policy}', *env)} --output_dir=out --eval.use_async_envs=false",
        tmp_path / "elsewhere",
    )
    assert list(json.loads((tmp_path / "elsewhere/out/task_descriptions.json").read_text()).values()) == [
        "Tip it over."
    ]


def test_a_suite_goes_round_its_tasks_and_reports_each(tiny, tmp_path, monkeypatch, capsys):
    from dataclasses import dataclass

    from lerobot.envs import EnvConfig
    from lerobot.processor import ObservationProcessorStep, PolicyProcessorPipeline

    class Shift(ObservationProcessorStep):
        def observation(self, observation):
            return observation | {"observation.state": observation["observation.state"] + 0.5}

        def transform_features(self, features):
            return features

    @EnvConfig.register_subclass("toy_suite")
    @dataclass
    class ToySuite(EnvConfig):
        init_states: bool = True

        def get_env_processors(self):
            return PolicyProcessorPipeline(steps=[Shift()]), PolicyProcessorPipeline(steps=[])

        def sim_settings(self):
            assert not self.init_states
            return {"type": "gym", "task": "", "control_mode": "position"}

    def tasks(task, n_envs):
        def make(text):
            env = toy()()
            env.task_description = text
            return env

        return {"toys": {0: [lambda: make("First.")] * n_envs, 1: [lambda: make("Second.")] * n_envs}}

    monkeypatch.setattr("lerobot.sim.integrations.gym.env_fns", tasks)
    suite, seen = LeRobotSuite("toy_suite"), []
    for seed in (4, 7, 4):
        state = suite.reset(seed=seed)[0]["agent_pos"].tolist()
        seen.append((suite.task, suite.task_description, state))
    assert [each[:2] for each in seen[:2]] == [("toys/0", "First."), ("toys/1", "Second.")]
    assert seen[2] == seen[0]
    raw, processed = toy()().reset(seed=4)[0], suite.reset(seed=4)[0]
    np.testing.assert_allclose(processed["agent_pos"], raw["agent_pos"] + 0.5)
    np.testing.assert_array_equal(processed["pixels"]["top"], raw["pixels"]["top"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Toy, "privileged_state", lambda _: np.ones(1025), raising=False)
        with pytest.raises(FlowRLError, match="1,025 numbers of simulator state"):
            suite.privileged_state()

    arguments = [
        f"policy.path={tiny}",
        "env=lerobot",
        "env.type=toy_suite",
        "env.workers=0",
        "eval.episodes=5",
        "dir=out",
    ]
    assert run_command("eval", arguments) == 0
    by_task = json.loads((tmp_path / "out/eval.json").read_text())["policy"]["tasks"]
    assert {task: result["episodes"] for task, result in by_task.items()} == {"toys/0": 3, "toys/1": 2}
    arguments[-2:] = ["eval.episodes=6", "train.iterations=0", "eval.validation_episodes=0"]
    assert run_command("train", arguments) == 0
    assert "--eval.n_episodes=3 " in capsys.readouterr().out.splitlines()[-1]  # lerobot counts them per task


@pytest.mark.slow
def test_the_command_runs_for_a_checkpoint_with_real_time_chunking_on(tmp_path):
    mine = shutil.copytree(starter_folder(), tmp_path / "mine")
    config = json.loads((mine / "config.json").read_text())
    (mine / "config.json").write_text(json.dumps(config | {"rtc_config": {"enabled": True}}))
    short = ["env.workers=0", "train.iterations=0", "eval.episodes=1", "eval.validation_episodes=0"]
    forked(
        f"{api.train(api.settings('policy.path=mine', *short)).lerobot_command} --output_dir=out", tmp_path / "there"
    )
    assert (tmp_path / "there/out/eval_info.json").is_file()
