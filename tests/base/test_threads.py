import pytest
import torch

from flowrl.base import threads


@pytest.fixture(autouse=True)
def _large_machine(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 32)


@pytest.mark.parametrize(("name", "value"), [("SLURM_CPUS_PER_TASK", "4"), ("LOCAL_WORLD_SIZE", "8")])
def test_ranks_on_one_machine_share_its_cores(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with threads.limited(8):
        threads.fit_to_cores()
        assert torch.get_num_threads() == threads.cores() == 4
