"""flowrl's LIBERO, held to lerobot's. LIBERO needs an environment of its own, which `pytest -m libero` makes."""

import importlib.util
import json
import sys

import numpy as np
import pytest
from lerobot.policies.factory import make_pre_post_processors

import libero_step
from flowrl import api
from flowrl.envs.demonstrations import demonstrate
from flowrl.envs.libero.env import LiberoSuite
from flowrl.envs.libero.install import fetch_scenes
from flowrl.reports.summary import Summary
from flowrl.simulation.plugin import plugin_for
from flowrl.simulation.simulator import Simulator
from flowrl.starter.model import small_smolvla
from models import BACKBONE, SMOLVLA
from support.commands import run_command, stock
from support.models import save_smolvla, unit_stats

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("libero"), reason="needs the extra libero")
SMALL = {"observation_height": 64, "observation_width": 64}
SOUP = {"task": "libero_object", "task_ids": [0]} | SMALL
BOWL_IN_A_DRAWER = {"task": "libero_spatial", "task_ids": [4]} | SMALL


@pytest.fixture(autouse=True, scope="module")
def _scenes():
    fetch_scenes()


def unseen(options, **others):
    env = LiberoSuite(options, **others)
    env.render_on_step = env.render_on_reset = False
    return env


def lerobots(options):
    from lerobot.sim.integrations.libero import env_fns

    arguments = SMALL | {"task_ids": options["task_ids"], "obs_type": "pixels_agent_pos", "hard_reset": False}
    ((make,),) = env_fns(options["task"], 1, arguments)[options["task"]].values()
    return make()


def test_it_plays_lerobots_episode_and_shows_its_pictures():
    from lerobot.sim.integrations.libero import canonical_observation

    ours = unseen(SOUP, stored_starts=True)
    theirs = lerobots(SOUP)
    ours.reset(seed=0)
    theirs.reset(seed=0)
    success = False
    theirs._env.sim.render = lambda **_: np.zeros((64, 64, 3), np.uint8)  # to save a minute
    while not success:
        action = ours.expert_action().astype(np.float32)
        _, _, success, out_of_time, _ = ours.step(action)
        _, _, their_success, *_ = theirs.step(action)
        assert (their_success, out_of_time) == (success, False)
        np.testing.assert_allclose(ours.data.qpos, theirs._env.sim.data.qpos, atol=1e-5)
    del theirs._env.sim.render
    raw = theirs._env.regenerate_obs_from_state(theirs._env.get_sim_state())
    seen = canonical_observation(theirs._format_raw_obs(raw))
    observation = ours.observe()
    np.testing.assert_allclose(observation["agent_pos"], seen["observation.state"], atol=2e-3)
    for camera, image in observation["pixels"].items():
        assert np.abs(image.astype(int) - seen[f"observation.images.{camera}"]).mean() < 1


def test_a_start_follows_from_its_seed_alone_and_lies_among_the_stored_ones():
    """In this task, LIBERO's own quick reset would put the bowl a metre above the drawer."""
    env = unseen(BOWL_IN_A_DRAWER)

    def starts(env, seeds):
        return np.array([(env.reset(seed=seed), env.privileged_state())[1] for seed in seeds])

    first, second, again = starts(env, [7, 8, 7])
    assert np.array_equal(first, again)
    assert not np.allclose(first, second, atol=0.005)
    own = starts(env, range(12))
    stored = starts(unseen(BOWL_IN_A_DRAWER, stored_starts=True), range(12))
    np.testing.assert_allclose(own.mean(0), stored.mean(0), atol=0.06)


def test_envs_that_share_a_scene_or_a_process_do_not_disturb_each_other():
    def play(env, seed):
        env.reset(seed=seed)
        for _ in range(3):
            yield env.step(np.full(7, 0.3))
        yield env.privileged_state(), env.observe()["pixels"]["image"]

    *_, alone = play(unseen(BOWL_IN_A_DRAWER), 1)
    envs = [unseen(BOWL_IN_A_DRAWER), unseen(BOWL_IN_A_DRAWER), unseen(SOUP)]
    *_, (together, other, _) = zip(*map(play, envs, [1, 2, 3]), strict=True)
    assert envs[0].scene is envs[1].scene
    assert all(map(np.array_equal, alone, together))
    assert not np.array_equal(alone[1], other[1])


def test_an_episode_is_restored_to_the_last_bit():
    env = unseen(BOWL_IN_A_DRAWER)
    env.reset()
    assert Simulator(lambda: env).restores_exactly(seed=5)


def test_the_script_does_the_tasks_of_libero_object():
    env = LiberoSuite({"task": "libero_object", "task_ids": [0, 1, 2]}, look="lean")
    shown = [demonstrate(env, seed, stride=1000) for seed in range(3)]
    assert [each.success for each in shown] == [True] * 3
    assert [each.instructions[0] for each in shown] == env.task_descriptions


def test_other_options_go_through_lerobots_own_env():
    env = api.settings("env=libero", "+env.options.control_mode=absolute").env
    assert plugin_for(env).lerobot_args().env["type"] == "libero"
    assert not isinstance(plugin_for(env).make(), LiberoSuite)


@pytest.mark.parametrize("look", ["stock", "lean"])
def test_one_iteration_and_lerobot_eval(tmp_path, capsys, look):
    policy = save_smolvla(tmp_path / "policy", cameras=("image", "image2"), sizes=(8, 7))
    options = "{task:libero_object,task_ids:[0,1],observation_height:64,observation_width:64}"
    env = ["env=libero", f"+env.options={options}", "env.max_steps=8", f"env.look={look}", "env.workers=1"]
    short = ["train.iterations=1", "train.episodes=4", "eval.episodes=2", "eval.validation_episodes=0", "env.batch=4"]
    assert run_command("train", [*env, *short, f"policy.path={policy}", "run.dir=run"]) == 0
    assert list(Summary.read(tmp_path / "run").final.tasks) == ["libero_object/0", "libero_object/1"]
    command = capsys.readouterr().out.splitlines()[-1]
    stock(f"{command} --eval.use_async_envs=false --output_dir=out", tmp_path / "elsewhere")
    assert json.loads((tmp_path / "elsewhere/out/eval_info.json").read_text())["overall"]["n_episodes"] == 2


def test_the_teacher_learns_a_task_from_the_script_and_practises_it(tmp_path):
    policy = save_smolvla(tmp_path / "policy", cameras=("image", "image2"), sizes=(8, 7))
    env = ["env=libero", "env.options.task=libero_object", "+env.options.task_ids=[0]", "env.look=lean"]
    assert run_command("demos", [*env, "simulator_state=true", "episodes=16", "dir=data"]) == 0
    coach = ["algo=coach", "algo.demonstrations=data", "algo.practice_rounds=1", "algo.practice_episodes=6"]
    short = ["algo.practice_noise=0.05", "algo.teach_steps=1", "train.iterations=1", "train.episodes=2"]
    short += ["eval.episodes=1", "eval.validation_episodes=0", "eval.zero_noise=false", "env.workers=0"]
    assert run_command("train", [*env, *coach, *short, f"policy.path={policy}", "run.dir=run"]) == 0
    assert Summary.read(tmp_path / "run").history[-1]["coach/success"] > 0


@pytest.mark.full_size
def test_a_policy_of_smolvla_liberos_shape_with_liberos_own_pictures(tmp_path, capsys):
    """Like the published one, it declares a state of 6 and has statistics for 8."""
    shape = {"chunk_size": 50, "n_action_steps": 10, "load_vlm_weights": True} | SMOLVLA
    policy = small_smolvla(BACKBONE, ("image", "image2"), 6, 7, 256, resize_imgs_with_padding=(512, 512), **shape)
    for part in (policy, *make_pre_post_processors(policy.config, dataset_stats=unit_stats(8, 7))):
        part.save_pretrained(tmp_path / "policy")
    del policy, part
    env = ["env=libero", "env.options.task=libero_object", "+env.options.task_ids=[0]", "env.max_steps=10"]
    budget = ["train.iterations=1", "train.episodes=2", "eval.episodes=1", "eval.validation_episodes=0"]
    budget += ["env.workers=0", "env.batch=2", "eval.zero_noise=false", "eval.as_trained=false"]
    algo = ["algo.lr=1e-5", "algo.epochs=1", "noise.train_steps=1"]
    assert run_command("train", ["policy.path=policy", "run.dir=run", *env, *budget, *algo]) == 0
    command = capsys.readouterr().out.splitlines()[-1]
    assert "--env.type=libero " in command
    stock(f"{command} --output_dir=out", tmp_path / "elsewhere")
    assert json.loads((tmp_path / "elsewhere/out/eval_info.json").read_text())["overall"]["n_episodes"] == 1


def test_the_teacher_sees_the_named_object_and_no_other():
    env = unseen(SOUP)
    env.reset(seed=0)
    scene, states = env.scene, [env.privileged_state()]
    for name in ("milk_1", "alphabet_soup_1"):
        scene.data.joint(f"{name}_joint0").qpos[0] += 0.05
        env._moving, _ = scene.save()
        states.append(env.privileged_state())
    assert (states[1] == states[0]).all()
    assert (states[2] != states[0]).any()


def test_the_benchmark_of_a_step_runs_to_its_json(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["libero_step", "--episodes=1", "--json=result.json"])
    monkeypatch.setattr(libero_step, "DRAWN_STEPS", 1)
    libero_step.main()
    assert json.loads((tmp_path / "result.json").read_text())["steps"] > 50
