import gc
import logging
import os
import shutil
import sys

import pytest
import torch
from hypothesis import settings

from support.commands import run_command
from support.models import load, save_smolvla

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left waiting for them at the end."""
    items.sort(key=lambda item: item.path.name != "test_learning.py")


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path, monkeypatch):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_stray_renderers(request):
    """One that a test of lerobot's envs leaves behind would later free its buffers in another test's GL context."""
    yield
    if request.node.get_closest_marker("slow") and request.path.parent.name == "whole":
        gc.collect()


@pytest.fixture(autouse=True)
def _ordinary_priority():
    """Under root, lerobot's AV1 encoder leaves its caller at real-time priority, where threads starve each other."""
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """An untrained SmolVLA for the toy env: chunk 6, of which 4 are executed, and 14 padded action dimensions."""
    return save_smolvla(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def adapter(tiny):
    return load(tiny)


@pytest.fixture
def refused(capsys):
    """Runs a command that has to fail without a traceback, and returns its message."""

    def run(name, *arguments):
        capsys.readouterr()
        assert run_command(name, arguments) == 2
        message = capsys.readouterr().err
        assert "Traceback" not in message
        return message[message.index("error: ") :]

    return run


@pytest.fixture(scope="session")
def robometer(tmp_path_factory):
    """A tiny random Robometer, as lerobot saves it."""
    from qwen import write_robometer

    root = tmp_path_factory.mktemp("robometer")
    write_robometer(root / "plain", root / "base")
    return root / "plain"


@pytest.fixture(scope="session")
def robometer_nf4(robometer):
    assert run_command("quantize", [f"path={robometer}", f"dir={robometer.parent / 'nf4'}", "device=cpu"]) == 0
    return robometer.parent / "nf4"


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    from support.datasets import record

    return record(tmp_path_factory.mktemp("recorded") / "data")


@pytest.fixture
def picks(recorded, tmp_path):
    """Three episodes of `so101_pick`, as video, in a folder that the test may change."""
    return shutil.copytree(recorded, tmp_path / "picks")


@pytest.fixture
def warnings(caplog):
    """A function that returns what flowrl has logged since it was last called."""
    logger = logging.getLogger("flowrl")
    before = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [caplog.handler], False
    logger.setLevel(logging.INFO)

    def said():
        text = "\n".join(record.getMessage() for record in caplog.records if record.name.startswith("flowrl"))
        caplog.clear()
        return text

    yield said
    logger.handlers, logger.propagate, logger.level = before
