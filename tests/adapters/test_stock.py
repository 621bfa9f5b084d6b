import pytest
import torch

from flowrl.adapters.stock import Guide, StockPolicy
from support.models import latent, observations


@pytest.mark.parametrize(("amp", "precision"), [(False, "fp32"), (True, "16 bits")])
def test_it_computes_as_lerobot_eval_does_and_leaves_training_in_fp32(adapter, amp, precision):
    stock, seen = StockPolicy.of(adapter), set()
    stock.policy.config.use_amp = amp  # which lerobot turns off while it loads on some devices
    stock.policy.model.action_out_proj.register_forward_hook(
        lambda *_: seen.add((torch.backends.cuda.matmul.allow_tf32, torch.is_autocast_enabled("cpu")))
    )
    stock.act(*observations(adapter), latent(adapter))
    assert seen == {(True, amp)}
    assert stock.precision == precision
    assert torch.get_float32_matmul_precision() == "highest"


def test_real_time_chunking_keeps_no_activations_for_the_weights(adapter):
    stock, tracked = StockPolicy.of(adapter), set()
    stock.policy.model.action_out_proj.register_forward_hook(lambda _, __, output: tracked.add(output.requires_grad))
    given = *observations(adapter), latent(adapter)
    plain, _ = stock.whole_chunks(*given)
    guide = Guide(plain[:, :2] + 1, inference_delay=1, execution_horizon=2)
    guided, _ = stock.whole_chunks(*given, guide)
    assert tracked == {False}
    stock.policy.requires_grad_(True)
    assert guided.equal(stock.whole_chunks(*given, guide)[0])
    assert not guided.equal(plain)
