import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoModelForPreTraining

from dkplm.batching.batch import SequenceLayout
from dkplm.batching.order import Order
from dkplm.core.errors import DkplmError
from dkplm.model import DkplmModel
from dkplm.model.attention import flash_attention, grouped_attention
from tests.world import ALONE, inputs_of


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("knowledge", ["attention", "mean", "static"])
@torch.no_grad()
def test_a_sample_does_not_depend_on_its_batch(world, family, knowledge):
    model, batches = world.model(family, knowledge=knowledge)
    numbers = [0, 7, 2, 11, 19]
    together = inputs_of(batches, *numbers)
    alone = [inputs_of(batches, number) for number in numbers]
    for name in ("last_hidden_state", "entity_hidden_state"):
        parts = torch.cat([model.dkplm(inputs["batch"])[name] for inputs in alone])
        torch.testing.assert_close(model.dkplm(together["batch"])[name], parts, atol=1e-5, rtol=0)
    for name, total in model(**together).sums.items():
        torch.testing.assert_close(total, sum(model(**inputs).sums[name] for inputs in alone))


@pytest.mark.parametrize(("knowledge", "hops", "felt"), [("static", 2, 0), ("attention", 1, 1), ("attention", 2, 2)])
@torch.no_grad()
def test_the_model_feels_entities_as_far_away_as_its_hops_and_no_further(world, knowledge, hops, felt):
    model, batches = world.model(knowledge=knowledge, hops=hops)
    batch, graph, tables = inputs_of(batches, 1)["batch"], world.graph, model.dkplm.vectors
    rings = [set(batch.roots[batch.mention_root].tolist())]
    for _ in range(3):
        reached = {n for e in rings[-1] for n in graph.neighbours[graph.offsets[e] : graph.offsets[e + 1]].tolist()}
        rings.append(reached - set().union(*rings))
    before = model.dkplm(batch).last_hidden_state
    for distance, ring in enumerate(rings):
        entity = tables.entity.clone()
        entity[sorted(ring)] *= -1
        model.set_vectors(replace(tables, entity=entity))
        assert torch.equal(model.dkplm(batch).last_hidden_state, before) == (distance > felt)


@pytest.mark.parametrize("numbers", [(0, 1, 2), ()])
def test_every_parameter_gets_a_gradient_even_from_an_empty_batch(world, numbers):
    model, batches = world.model("bert")
    order = Order(samples=len(batches.train), batch_size=64, seed=0)
    inputs = batches.training(order, ALONE, 1)[0].inputs if numbers else inputs_of(batches)
    model.train()(**inputs).loss.backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert bool(parameter.grad.any()) == bool(numbers), name


def test_a_saved_model_loads_through_the_auto_classes_with_its_vectors(world):
    model, batches = world.model()
    inputs = inputs_of(batches, 0, 1)
    assert AutoModelForPreTraining.from_pretrained(world.bert_model)(**inputs).loss == model(**inputs).loss
    encoder = AutoModel.from_pretrained(world.bert_model)
    assert torch.equal(encoder(inputs["batch"]).last_hidden_state, model.dkplm(inputs["batch"]).last_hidden_state)
    assert not any(len(tensor) == world.graph.num_entities for tensor in model.state_dict().values())


def test_a_forward_without_vectors_raises(world):
    model, batches = world.model()
    with pytest.raises(DkplmError, match="no entity vectors"):
        DkplmModel(model.config)(inputs_of(batches, 0)["batch"])


@given(st.lists(st.integers(0, 90), min_size=1, max_size=7).filter(any))
def test_packed_attention_is_each_sequences_own(lengths):
    qkv = torch.randn(sum(lengths), 3, 2, 4, generator=torch.Generator().manual_seed(0))
    expected = []
    for query, key, value in (part.permute(1, 2, 0, 3) for part in qkv.split(lengths)):
        expected.append(((query @ key.mT / 2).softmax(-1) @ value).transpose(0, 1))
    torch.testing.assert_close(
        grouped_attention(*qkv.unbind(1), SequenceLayout.of(np.array(lengths)).to("cpu"), 0.0), torch.cat(expected)
    )


def test_flash_attention_has_the_right_call_and_a_backward():
    """On a GPU the values are compared too. Elsewhere the operator can only work out shapes."""
    device = "cuda" if torch.cuda.is_available() else "meta"
    layout = SequenceLayout.of(np.array([5, 70, 33])).to(device)
    qkv = torch.randn(108, 3, 2, 64, device=device, dtype=torch.bfloat16, requires_grad=True)
    output = flash_attention(*qkv.unbind(1), layout, 0.1)
    assert output.shape == (108, 2, 64)
    assert torch.autograd.grad(output.sum(), qkv)[0].shape == qkv.shape
    if device == "cuda":
        plain = grouped_attention(qkv.float(), layout, 0.0)
        torch.testing.assert_close(flash_attention(*qkv.unbind(1), layout, 0.0).float(), plain, atol=2e-2, rtol=0)


def test_predicting_does_not_import_deepspeed_and_help_does_not_import_torch(world):
    script = f"""
import sys, dkplm
from dkplm.cli.main import main
for words in (["--help"], ["pretrain", "--help"], ["finetune", "--help"], ["predict", "--help"]):
    try:
        main(words)
    except SystemExit as stop:
        assert not stop.code
assert "torch" not in sys.modules
dkplm.load({str(world.bert_model)!r}).embed("Lyon")
assert "deepspeed" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_an_adapter_that_the_fused_layers_would_skip_is_refused(world):
    model = world.model()[0]
    attention = model.dkplm.layers[0].attention
    attention.qkv = torch.nn.ModuleDict({"base_layer": attention.qkv})
    with pytest.raises(DkplmError, match="adapter"):
        model.train()
