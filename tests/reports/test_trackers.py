"""The real trackers, offline. Each gets a process of its own, since they read their variables on import."""

import json
import shlex
import sqlite3
import sys

import pytest

from support.commands import stock, toy_arguments

OFFLINE = "WANDB_MODE=offline WANDB_ERROR_REPORTING=false WANDB_CACHE_DIR=c WANDB_DATA_DIR=d TRACKIO_DIR=trackio"


@pytest.mark.slow
def test_trackio_and_wandb_get_the_curves_and_the_films(tiny, tmp_path, pytestconfig):
    run, home = tmp_path / "run", tmp_path / "home"
    command = [sys.executable, "-m", "flowrl.train", *toy_arguments(tiny, run, "run.loggers=[trackio,wandb]")]
    stock(f"{OFFLINE} PYTHONPATH={pytestconfig.rootpath / 'tests'} {shlex.join(command)}", home)
    history = json.loads((run / "summary.json").read_text())["history"]
    curve = {point["iteration"]: point["held_out/success"] for point in history if "held_out/success" in point}
    assert list(curve) == [0, 2, 4]

    rows = sqlite3.connect(home / "trackio/flowrl.db").execute("select step, metrics from metrics").fetchall()
    logged = [(step, json.loads(metrics)) for step, metrics in rows]
    assert {step: point["held_out/success"] for step, point in logged if "held_out/success" in point} == curve
    assert len(list(home.glob("trackio/**/*.gif"))) == 3

    (file,) = run.glob("wandb/offline-run-*/run-*.wandb")
    assert file.read_bytes().count(b"held_out/success") >= 3
    assert len(list(file.parent.glob("files/**/*.gif"))) == 3
