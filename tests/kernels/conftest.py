import pytest
import torch


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """Fresh tensors hold NaN, or a wild index, so that reading what no kernel wrote cannot pass by luck."""

    def poisoned(allocate):
        def allocate_and_fill(*args, **kwargs):
            tensor = allocate(*args, **kwargs)
            if type(tensor) is torch.Tensor and not torch.compiler.is_compiling():
                tensor.detach().fill_(torch.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max)
            return tensor

        return allocate_and_fill

    monkeypatch.setattr(torch, "empty_like", poisoned(torch.empty_like))
    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned(torch.Tensor.new_empty))


@pytest.fixture(params=["reference", "triton"])
def backend(request):
    return request.param
