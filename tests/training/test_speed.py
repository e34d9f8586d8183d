import numpy as np
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dkplm.training.speed import model_flops


def test_the_flop_formula_is_what_torch_counts(world):
    model, batches = world.model("roberta", knowledge="none")
    micro = batches.validation(np.array([0]))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(**micro.inputs).loss.backward()
    assert micro.counts["mlm_loss"] > 0
    assert model_flops(model.config, micro.counts) == counter.get_total_flops()
