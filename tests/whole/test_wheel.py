import json
import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_wheel_trains_offline_and_leaves_a_clone_usable(tmp_path):
    for name in ("flowrl", "envs", "conf", "checkpoints/so101_pick_starter"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path / "source", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"flowrl"}
        modules = {file.relative_to(ROOT).as_posix() for file in (ROOT / "flowrl").rglob("*.py")}
        assert modules | {"flowrl/conf/env/pusht.yaml", "flowrl/conf/preset/full_size.yaml"} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "installed")

    # -S leaves out the editable install's hook, so only the wheel can supply flowrl.
    path = os.pathsep.join([str(tmp_path / "installed"), *site.getsitepackages()])
    short = ["env=so101_pick", "train.iterations=0", "eval.episodes=2", "eval.validation_episodes=0", "env.workers=1"]
    variables = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [sys.executable, "-S", "-m", "flowrl.train", *short], env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    (summary,) = tmp_path.glob("checkpoints/*/summary.json")
    assert json.loads(summary.read_text())["final"]["episodes"] == 2
    in_a_clone = [sys.executable, "-S", "-m", "flowrl.train", "--help"]  # which hides the installed package
    subprocess.run(in_a_clone, cwd=tmp_path / "source", env=variables, check=True, capture_output=True)
