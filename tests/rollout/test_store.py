import pytest
import torch

from flowrl.adapters.prefix import Prefix
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store


def random_prefix(count, tokens, dtype):
    keys, values = torch.randn(2, count, 2, tokens, 3, 4).to(dtype).transpose(3, 4)
    return Prefix(keys, values, torch.rand(count, tokens) < 0.7, torch.randn(count, 5), torch.randn(count, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rows_come_back_from_disk_bit_for_bit_whatever_their_prompts_length(tmp_path, dtype):
    batches = [random_prefix(count, tokens, dtype) for count, tokens in [(2, 6), (3, 7), (1, 5), (4, 9)]]
    store = Store(torch.device("cpu"), MemoryConfig(ram_gb=1.01 * batches[0].nbytes / 1e9), tmp_path)
    for batch in batches:
        store.add(batch)
    assert store.bytes == {"device": 0, "ram": batches[0].nbytes, "disk": sum(each.nbytes for each in batches[1:])}
    rows = torch.randperm(10)
    expected = Prefix.concat(batches)[rows]
    torch.testing.assert_close(store.gather(rows.tolist()).tensors(), expected.tensors(), atol=0, rtol=0)


@pytest.mark.parametrize("batches_on_device", [0, 1])
def test_rows_from_the_host_reach_the_device_in_one_copy_for_each_column(monkeypatch, batches_on_device):
    batches, copies = [random_prefix(3, tokens, torch.float32) for tokens in (5, 6, 7)], []
    store = Store(torch.device("meta"), MemoryConfig(device_gb=1.01 * batches_on_device * batches[0].nbytes / 1e9))
    for batch in batches:
        store.add(batch)
    monkeypatch.setattr("flowrl.rollout.store.to_device", lambda tensor, to: copies.append(tensor) or tensor.to(to))
    rows = [8, 0, 3, 2, 6]
    gathered = store.gather(rows)
    assert (gathered.device.type, len(gathered)) == ("meta", 5)
    expected = Prefix.concat(batches)[torch.tensor([row for row in rows if row >= 3 * batches_on_device])]
    torch.testing.assert_close(copies, list(expected.tensors().values()))
