import logging
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import AutoModelForPreTraining, BertConfig, BertModel, GPT2Config, RobertaConfig

from dkplm.core.errors import DkplmError
from dkplm.model import DkplmForPreTraining
from dkplm.model.backbones.loading import config_for, is_backbone_parameter, load_backbone
from dkplm.pretraining.objectives import choose_objectives
from dkplm.storage.source import ModelSource
from tests.world import inputs_of


def sequences(batch):
    offsets = batch.token_layout.offsets.tolist()
    return [slice(start, end) for start, end in pairwise(offsets)]


@pytest.mark.parametrize("knowledge", ["attention", "mean", "static", "none"])
@pytest.mark.parametrize("family", ["bert", "roberta"])
@torch.no_grad()
def test_a_new_model_equals_its_backbone_and_so_do_its_losses(world, family, knowledge):
    model, batches = world.model(family, randomised=False, knowledge=knowledge)
    stock = AutoModelForPreTraining.from_pretrained(world.backbones[family]).eval()
    inputs = inputs_of(batches, 0, 5, 9, 14)
    batch, labels = inputs["batch"], inputs["labels"]
    assert len(batch.mention_token) > 0
    outputs = [
        stock(batch.tokens[None, at], token_type_ids=batch.token_types[None, at], output_hidden_states=True)
        for at in sequences(batch)
    ]
    expected = torch.cat([output.hidden_states[-1][0] for output in outputs])
    torch.testing.assert_close(model.dkplm(batch).last_hidden_state, expected, atol=1e-4, rtol=0)

    sums, loss = model(**inputs).sums, torch.nn.CrossEntropyLoss(reduction="sum")
    logits = torch.cat([output[0][0] for output in outputs])
    torch.testing.assert_close(sums["mlm_loss"], loss(logits[labels["mlm"].tokens], labels["mlm"].words))
    if family == "bert":
        assert batch.token_types.any()
        nsp = torch.cat([output.seq_relationship_logits for output in outputs])
        pairs = torch.isin(batch.first_tokens, labels["nsp"].tokens)
        torch.testing.assert_close(sums["nsp_loss"], loss(nsp[pairs], labels["nsp"].is_random))
    else:
        assert "nsp_loss" not in sums


@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base"])
@torch.no_grad()
def test_released_checkpoints_keep_their_hidden_states(world, name):
    tiny, batches = world.model()
    source = ModelSource.load(name)
    source.config.entity_size = tiny.config.entity_size
    choose_objectives(source.config, ["paper"])
    model = source.build(DkplmForPreTraining, source.config).eval()
    model.set_vectors(tiny.dkplm.vectors)
    assert {key for key, _ in model.named_parameters() if is_backbone_parameter(key)} == source.weights.keys()
    batch = inputs_of(batches, 3)["batch"]
    batch.tokens = torch.from_numpy(np.random.default_rng(0).integers(1000, 20000, len(batch.tokens)))
    batch.token_types.zero_()
    expected = AutoModelForPreTraining.from_pretrained(name).base_model(batch.tokens[None]).last_hidden_state[0]
    torch.testing.assert_close(model.dkplm(batch).last_hidden_state, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("layers", "text_layers"), [(2, 1), (12, 5), (24, 10)])
def test_the_split_of_layers_is_the_papers(layers, text_layers):
    assert config_for(RobertaConfig(num_hidden_layers=layers), "any").text_layers == text_layers


def test_missing_heads_are_new_and_named(world, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dkplm"), "propagate", True)
    BertModel(BertConfig.from_pretrained(world.backbones["bert"])).save_pretrained(tmp_path)
    ModelSource.load(world.backbones["bert"]).tokenizer.save(tmp_path)
    source = ModelSource.load(str(tmp_path))
    choose_objectives(source.config, None)
    with caplog.at_level(logging.INFO, "dkplm"):
        source.build(DkplmForPreTraining, source.config)
    assert "the MLM head, the NSP head" in caplog.text


def test_other_architectures_are_refused(tmp_path):
    GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(DkplmError, match="is a model of type 'gpt2'"):
        load_backbone(str(tmp_path))
