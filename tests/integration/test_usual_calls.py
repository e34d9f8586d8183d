"""The arguments, outputs and collators that transformers' encoders have. A new model must equal its backbone."""

import shutil
from functools import cache

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from torch.testing import assert_close

import dkplm
from dkplm.model import DkplmForClassification
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.pretraining.objectives import choose_objectives
from dkplm.storage.origin import remember_graph
from dkplm.storage.source import ModelSource
from tests.launch import succeed
from tests.training.test_zero import eager_zero3

TEXTS = ["We saw Turin.", "From Lyon to Osaka, and then on to Lima."]
SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
SPECIAL = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
CONFIGS = {
    "bert": lambda **more: hf.BertConfig(**SHAPE, **more),
    "roberta": lambda **more: hf.RobertaConfig(**SHAPE, type_vocab_size=1, **more),
    "distilbert": lambda **more: hf.DistilBertConfig(dim=32, n_layers=3, n_heads=2, hidden_dim=24, **more),
    "modernbert": lambda **more: hf.ModernBertConfig(**SHAPE, **SPECIAL, local_attention=8, **more),
}
HEADS = [
    hf.AutoModel,
    hf.AutoModelForMaskedLM,
    hf.AutoModelForSequenceClassification,
    hf.AutoModelForTokenClassification,
    hf.AutoModelForQuestionAnswering,
]
NEAR = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def made(world, tmp_path_factory):
    """The folders of a backbone whose every weight is random, and of a new model made from it."""

    @cache
    def made(family, tied=True, kind=hf.AutoModelForPreTraining):
        folder = tmp_path_factory.mktemp(family)
        tokenizer = hf.AutoTokenizer.from_pretrained(world.backbones["roberta" if family == "roberta" else "bert"])
        torch.manual_seed(0)
        config = CONFIGS[family](vocab_size=len(tokenizer), tie_word_embeddings=tied)
        stock = (kind if family == "bert" else hf.AutoModelForMaskedLM).from_config(config)
        with torch.no_grad():
            for parameter in stock.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
        for part in (stock, tokenizer):
            part.save_pretrained(folder / "backbone")
        source = ModelSource.load(str(folder / "backbone"))
        choose_objectives(source.config, None)
        remember_graph(source.config, world.graph, folder)
        source.build(DkplmForPreTraining, source.config, world.graph).save_pretrained(folder / "model")
        return str(folder / "backbone"), str(folder / "model")

    return made


@pytest.fixture(scope="module")
def processor(world):
    return hf.AutoProcessor.from_pretrained(world.bert_model)


def plain(inputs, family="bert"):
    """What the backbone takes of them."""
    names = {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "labels"}
    return {name: inputs[name] for name in inputs.keys() & (names | {"token_type_ids"} if family == "bert" else names)}


def rows_of(processor, texts, **options):
    lists = processor(texts, padding=False, return_tensors=None, **options)
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


@pytest.mark.parametrize("family", CONFIGS)
def test_states_positions_and_embeddings_are_the_backbones(made, family):
    stock, model = map(hf.AutoModel.from_pretrained, made(family))
    inputs = dict(hf.AutoProcessor.from_pretrained(made(family)[1])(TEXTS))
    real, ids = inputs["attention_mask"].bool(), inputs["input_ids"]
    assert (inputs["entity_ids"] >= 0).any()
    cases = [{}, {"position_ids": torch.randperm(ids.shape[1])[None] + 5}, {"token_type_ids": ids % 2}]
    if family != "modernbert":
        cases.append({"attention_mask": real.long().index_fill(1, torch.tensor([2]), 0)})
    for changed in cases:
        given = inputs | changed
        ours, theirs = (
            model(**given, output_hidden_states=True),
            stock(**plain(given, family), output_hidden_states=True),
        )
        kept = given["attention_mask"].bool()
        assert_close([one[kept] for one in ours.hidden_states], [one[kept] for one in theirs.hidden_states], **NEAR)
        assert_close(ours.last_hidden_state, ours.hidden_states[-1])
        first = theirs.last_hidden_state[:, 0]
        assert_close(ours.pooler_output, theirs.pooler_output if family == "bert" else first, **NEAR)

    gradients, weights = [], torch.randn(int(real.sum()), 32)
    for one, rest in ((model, inputs), (stock, plain(inputs, family))):
        embeds = one.get_input_embeddings()(ids).detach().requires_grad_()
        states = one(**rest | {"input_ids": None}, inputs_embeds=embeds, output_hidden_states=True).hidden_states
        sum((layer[real] * weights).sum() for layer in states).backward()
        gradients.append(embeds.grad)
    assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", CONFIGS)
def test_masked_lm_logits_and_loss_are_the_backbones(made, family, tied):
    stock, model = map(hf.AutoModelForMaskedLM.from_pretrained, made(family, tied))
    processor = hf.AutoProcessor.from_pretrained(made(family, tied)[1])
    rows = rows_of(processor, TEXTS, return_special_tokens_mask=True)
    inputs = hf.DataCollatorForLanguageModeling(processor, mlm_probability=0.5, seed=1)(rows)
    ours, theirs, real = model(**inputs), stock(**plain(inputs, family)), inputs["attention_mask"].bool()
    assert_close((ours.loss, ours.logits[real]), (theirs.loss, theirs.logits[real]), **NEAR)
    assert (model.mlm_head.decoder is None) == tied
    assert model(**dict(inputs) | {"labels": torch.full_like(real, -100, dtype=torch.long)}).loss == 0


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_fill_mask_pipeline_is_the_backbones(made, family):
    theirs, ours = (hf.pipeline("fill-mask", model=folder) for folder in made(family))
    mask = ours.tokenizer.mask_token
    text = f"From Lyon to {mask}, and on."
    for inputs, options in (
        (text, {}),
        ([text], {"top_k": 2}),
        ([text, f"{mask} Lima"], {"targets": ["a", "b"], "batch_size": 2}),
        (f"{mask} or {mask}", {"top_k": 1}),
    ):
        found, expected = (torch.utils._pytree.tree_leaves(fill(inputs, **options)) for fill in (ours, theirs))
        assert found == [pytest.approx(one, abs=1e-5) for one in expected]
    with pytest.raises(hf.pipelines.PipelineException, match="No mask_token"):
        ours("Lyon")


def test_the_fill_mask_pipeline_reads_the_graph(world):
    fill, processor = (
        hf.pipeline("fill-mask", str(world.roberta_model)),
        hf.AutoProcessor.from_pretrained(world.roberta_model),
    )
    inputs = processor(text := "Lyon is in <mask>.")
    masked = inputs["input_ids"] == processor.mask_token_id
    linked, unlinked = (fill.model(**one).logits[masked].softmax(1).max().item() for one in (inputs, plain(inputs)))
    assert pytest.approx(linked, rel=1e-6) == fill(text)[0]["score"] != pytest.approx(unlinked, rel=1e-6)


def test_an_untied_decoder_is_trained_and_exported(world, made, tmp_path):
    backbone, new = made("bert", False)
    options = {"steps": 1, "batch_size": 4, "valid_samples": 0, "workers": 0, "lr": 1e-4, "warmup": 0}
    options["deepspeed_config"] = eager_zero3(tmp_path)
    succeed("pretrain", 2, shards=world.shards(), backbone=backbone, out=tmp_path / "run", **options)
    dkplm.export(tmp_path / "run", tmp_path / "model")
    before, after = (hf.AutoModelForMaskedLM.from_pretrained(one).mlm_head.decoder for one in (new, tmp_path / "model"))
    assert 0 < (after.weight - before.weight).abs().max() < 2e-4


def test_no_pooler_or_word_head_is_random(made, processor, tmp_path):
    folder, inputs = made("bert", kind=hf.AutoModelForMaskedLM)[1], processor(TEXTS)
    assert "nsp_head.pooler.weight" in load_file(f"{folder}/model.safetensors")
    output = hf.AutoModel.from_pretrained(folder)(**inputs)
    assert_close(output.pooler_output, output.last_hidden_state[:, 0])

    model = hf.AutoModel.from_pretrained(made("bert")[1])
    model.save_pretrained(tmp_path)
    again, report = hf.AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert_close(again(**inputs).pooler_output, model(**inputs).pooler_output)
    assert dkplm.load(tmp_path).config.objectives == ["nsp"]
    with pytest.raises(dkplm.DkplmError, match="has no masked-LM head"):
        hf.AutoModelForMaskedLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("kind", HEADS)
@torch.no_grad()
def test_every_class_takes_the_usual_arguments(world, processor, kind):
    model, inputs = kind.from_pretrained(world.bert_model), dict(processor(TEXTS))
    ids, real = inputs["input_ids"], inputs["attention_mask"].bool()
    usual = model(**inputs)[0]
    expected = hf.AutoModel.from_pretrained(world.bert_model)(**inputs, output_hidden_states=True).hidden_states
    first, *_, states = model(**inputs, output_hidden_states=True, return_dict=False)
    assert_close((first, states), (usual, expected))
    places, rest = torch.arange(ids.shape[1]), inputs | {"input_ids": None}
    assert_close(model(**inputs, position_ids=places, output_attentions=False)[0], usual)
    assert not torch.allclose(model(**inputs, position_ids=places + 1)[0], usual)
    assert_close(model(**rest, inputs_embeds=model.get_input_embeddings()(ids))[0], usual)

    left = processor(TEXTS, padding_side="left", pad_to_multiple_of=16)
    found = model(**left)[0]
    if kind is hf.AutoModelForSequenceClassification:
        assert_close(found, usual)
    else:
        assert_close(found[left["attention_mask"].bool()], usual[real])

    for wrong, message in (
        ({"output_attentions": True}, "keeps no weights"),
        ({"head_mask": torch.ones(2)}, "cannot use the argument head_mask"),
        ({"position_ids": places + 510}, "from 0 to 511"),
        ({"entity_ids": ids[:, 1:]}, "entity_ids has the shape"),
        ({"attention_mask": real * 0.5}, "only 0 and 1"),
        ({"inputs_embeds": torch.zeros(*ids.shape, 64)}, "either input_ids or inputs_embeds"),
    ):
        with pytest.raises(dkplm.DkplmError, match=message):
            model(**inputs | wrong)


def test_options_of_the_config_apply_and_a_tuple_unpacks_as_berts(world, processor):
    model, inputs = hf.AutoModel.from_pretrained(world.bert_model), processor(TEXTS, padding_side="left")
    states, pooled = model(**inputs, return_dict=False)
    assert_close(pooled, model(**processor(TEXTS)).pooler_output)
    model = hf.AutoModel.from_pretrained(world.bert_model, output_hidden_states=True, return_dict=False)
    assert_close(model(**inputs)[2][-1], states)


def test_embeddings_reach_a_head_that_reads_markers(world, tmp_path):
    rows = [{"text": "We saw Lyon.", "spans": [(7, 11)], "labels": [label]} for label in "ab"]
    dkplm.prepare("typing", init=world.bert_model, train=rows).save(tmp_path / "model")
    model = DkplmForClassification.from_pretrained(tmp_path / "model")
    inputs = dict(hf.AutoProcessor.from_pretrained(tmp_path / "model")(rows[0]))
    usual, embeds = model(**inputs).logits, model.get_input_embeddings()(ids := inputs.pop("input_ids")).detach()
    assert_close(model(**inputs, inputs_embeds=embeds).logits, usual)
    with pytest.raises(dkplm.DkplmError, match="pass its input_ids beside"):
        model(**inputs, inputs_embeds=embeds / 2)
    model(ids, **inputs, inputs_embeds=(half := (embeds / 2).requires_grad_())).logits[0, 0].backward()
    assert half.grad.abs().sum(2).all()


def test_a_new_head_takes_its_loss_from_its_labels(world, processor):
    inputs = processor(TEXTS)
    model = hf.AutoModelForSequenceClassification.from_pretrained(world.bert_model, num_labels=1)
    output = model(**inputs, labels=(scores := torch.tensor([1.5, -2.0])))
    assert_close(output.loss, (output.logits[:, 0] - scores).square().mean())


@pytest.mark.parametrize("layout", ["labels", "positions"])
def test_answers_are_scored_in_either_layout(world, processor, tmp_path, layout):
    model, inputs = hf.AutoModelForQuestionAnswering.from_pretrained(world.bert_model), processor(TEXTS)
    starts, ends, loss = torch.tensor([1, 500]), torch.tensor([2, 4]), torch.nn.functional.cross_entropy
    output = model(**inputs)
    expected = (loss(output.start_logits[:1], starts[:1]) + loss(output.end_logits, ends)) / 2
    given = {"labels": torch.stack([starts, ends], 1)}
    given = given if layout == "labels" else {"start_positions": starts, "end_positions": ends}
    rows = [{name: value[at] for name, value in (dict(inputs) | given).items()} for at in range(2)]
    trainer = hf.Trainer(model, hf.TrainingArguments(tmp_path, use_cpu=True))
    assert trainer.evaluate(rows)["eval_loss"] == pytest.approx(expected.item())
    with pytest.raises(dkplm.DkplmError, match="Give both"):
        model(**inputs, start_positions=starts)
    with pytest.raises(dkplm.DkplmError, match="starts or ends on padding"):
        model(**inputs, start_positions=starts, end_positions=ends * 0 + inputs["input_ids"].shape[1] - 1)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", [hf.AutoProcessor, hf.AutoTokenizer])
def test_collators_pad_the_links(world, processor, kind, side):
    padder, rows = kind.from_pretrained(world.bert_model, padding_side=side), rows_of(processor, TEXTS)
    rows = [row | {"readout_mask": row["attention_mask"]} for row in rows]
    labelled = [row | {"labels": [1] * len(row["input_ids"])} for row in rows]
    extra = 32 - len(rows[0]["input_ids"])
    for collator, given in ((hf.DataCollatorWithPadding, rows), (hf.DataCollatorForTokenClassification, labelled)):
        batch, linked = collator(padder, pad_to_multiple_of=32)(given), rows[0]["entity_ids"]
        assert batch["entity_ids"][0].tolist() == ([-1] * extra + linked if side == "left" else linked + [-1] * extra)
        assert_close(batch["readout_mask"], batch["attention_mask"])
    output = hf.AutoModelForTokenClassification.from_pretrained(world.bert_model)(**batch)
    assert_close(output.loss, -output.logits[batch["attention_mask"].bool()].log_softmax(1)[:, 1].mean())


def test_the_processor_refuses_a_tokenizers_other_options_and_saves_the_same_tokenizer(world, processor, tmp_path):
    with pytest.raises(dkplm.DkplmError, match="has no option add_special_tokens"):
        processor(TEXTS[0], add_special_tokens=False)
    processor.save_pretrained(shutil.copytree(world.bert_model, tmp_path / "model"))
    assert dkplm.load(tmp_path / "model").tokenizer.fingerprint == world.tokenizer().fingerprint
