import logging
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from transformers import (
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    BertConfig,
    BertModel,
    GPT2Config,
    ModernBertConfig,
    RobertaConfig,
)

import dkplm
from dkplm.batching.collate import NOTHING, Item, collate, empty_subgraph
from dkplm.core.errors import DkplmError
from dkplm.model.backbones.loading import config_for, is_backbone_parameter, load_backbone
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.pretraining.objectives import choose_objectives
from dkplm.storage.source import ModelSource
from tests.launch import last_state, succeed
from tests.training.test_zero import eager_zero3
from tests.world import inputs_of, read_rows


def sequences(batch):
    offsets = batch.token_layout.offsets.tolist()
    return [slice(start, end) for start, end in pairwise(offsets)]


@pytest.mark.parametrize(
    ("family", "knowledge"),
    [
        *product(["bert", "roberta"], ["attention", "mean", "static", "none"]),
        *product(["xlm-roberta", "distilbert", "modernbert", "modernbert-with-biases"], ["attention", "none"]),
    ],
)
@torch.no_grad()
def test_a_new_model_equals_its_backbone_and_so_do_its_losses(world, family, knowledge):
    model, batches = world.model(family, randomised=False, knowledge=knowledge)
    stock = (AutoModelForPreTraining if family == "bert" else AutoModelForMaskedLM).from_pretrained(
        world.backbones[family]
    )
    inputs = inputs_of(batches, 0, 5, 9, 14)
    batch, labels = inputs["batch"], inputs["labels"]
    assert len(batch.mention_token) > 0
    given = {"input_ids": batch.tokens} | ({"token_type_ids": batch.token_types} if family == "bert" else {})
    alone = [{name: values[None, at] for name, values in given.items()} for at in sequences(batch)]
    outputs = [stock(**sequence) for sequence in alone]
    expected = torch.cat([stock.base_model(**sequence).last_hidden_state[0] for sequence in alone])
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


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (BertConfig(is_decoder=True), "it is a decoder"),
        (ModernBertConfig(rope_scaling={"rope_type": "linear", "factor": 2.0}), "rotary positions are scaled"),
    ],
)
def test_variants_that_would_give_other_states_are_refused(config, reason):
    with pytest.raises(DkplmError, match=reason):
        config_for(config, "any")


@torch.no_grad()
def test_modernbert_keeps_its_long_context(world):
    """These lengths pass BERT's 512 positions, and span several blocks of local attention."""
    model, _ = world.model("modernbert", knowledge="none")
    assert model.config.max_tokens == world.tokenizer("modernbert").max_length == 8192
    texts = [np.random.default_rng(length).integers(5, 90, length) for length in (700, 3, 520)]
    batch = collate([Item(tokens, 0, NOTHING, NOTHING, empty_subgraph(0)) for tokens in texts], 0)
    stock = AutoModelForMaskedLM.from_pretrained(world.backbones["modernbert"]).base_model
    expected = torch.cat([stock(torch.from_numpy(tokens)[None]).last_hidden_state[0] for tokens in texts])
    torch.testing.assert_close(model.dkplm(batch).last_hidden_state, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["xlm-roberta", "distilbert", "modernbert"])
def test_a_family_pretrains_resumes_and_finetunes(world, tmp_path, family):
    options = {"shards": world.shards(family), "steps": 2, "batch_size": 4, "valid_samples": 0, "workers": 0}
    succeed("pretrain", out=tmp_path / "whole", **options)
    assert "Stopped at step 1 of 2" in succeed("pretrain", out=tmp_path / "run", max_minutes=0, **options)
    succeed("pretrain", out=tmp_path / "run", **options)
    torch.testing.assert_close(*(last_state(tmp_path / run).weights() for run in ("run", "whole")), atol=0, rtol=0)

    # ModernBERT's layers are its own, so it also goes through ZeRO-3.
    spread = {"ranks": 2, "deepspeed_config": eager_zero3(tmp_path)} if family == "modernbert" else {}
    typing = world.typing_options() | {"epochs": None, "steps": 8, "dev": None, "test": None, "log_every": 1}
    succeed("finetune", init=tmp_path / "run", out=tmp_path / "model", workers=0, **typing, **spread)
    losses = [row["loss"] for row in read_rows(tmp_path / "model" / "metrics.jsonl")]
    assert losses[-1] < losses[0]
    assert dkplm.load(tmp_path / "model").predict(**read_rows(world.sample / "test.jsonl")[0])["labels"]
