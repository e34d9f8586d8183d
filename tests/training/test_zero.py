"""Every way of spreading a step must give the step that one process takes."""

import json
import re
from functools import partial

import numpy as np
import pytest
import torch

from dkplm.batching.order import Order
from dkplm.core.shipped import find_file
from dkplm.pretraining.data import PretrainingData
from dkplm.shards.reader import ShardFolder
from dkplm.storage.origin import remember_graph
from dkplm.training import memory
from dkplm.training.engine import Engine
from dkplm.training.loop import rate_at
from tests.launch import last_state, succeed
from tests.world import ALONE, read_rows, write_rows

STEPS, BATCH, LR = 4, 6, 1e-3
LOSSES = ("mlm_loss", "dea_loss", "nsp_loss", "selection_loss", "blank_loss", "pair_loss", "ask_loss")


@pytest.fixture(scope="module")
def options(world, tmp_path_factory):
    """13 samples, of which the later ones have no mention. So the epoch's last batch leaves rank 1 with nothing."""
    folder = tmp_path_factory.mktemp("zero")
    rows = read_rows(world.sample / "corpus.jsonl")
    linked = world.build_shards(folder / "linked", corpus=write_rows(folder / "a.jsonl", rows[:5]), valid_share=0)
    bare = write_rows(folder / "b.jsonl", [row | {"mentions": []} for row in rows[20:28]])
    shards = [linked, world.build_shards(folder / "bare", corpus=bare, valid_share=0)]
    assert sum(ShardFolder(str(path)).manifest.splits["train"].samples for path in shards) == 13
    settings = {"steps": STEPS, "batch_size": BATCH, "lr": LR, "new_lr": LR, "dropout": 0, "log_every": 1}
    return {"shards": shards, "init": world.bert_model, **settings}


@pytest.fixture(scope="module")
def plain(world, options):
    return plain_run(world, options)


def plain_run(world, options, **changes):
    """The same steps in plain PyTorch, with no DeepSpeed."""
    model, batches = world.model(**changes)
    folders = [ShardFolder(str(path)) for path in options["shards"]]
    batches = type(batches)(PretrainingData(folders, world.graph, world.tokenizer(), model.config), 0)
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if (p.ndim > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (False, True)
    ]
    optimizer, order, rows, idle = (
        torch.optim.AdamW(groups, eps=1e-6),
        Order(samples=13, batch_size=BATCH, seed=0),
        [],
        0,
    )
    for step in range(1, STEPS + 1):
        [micro] = batches.training(order, ALONE, step, step <= options.get("token_dropping", 0) * STEPS)
        mentions = micro.inputs["batch"].mention_layout.offsets
        idle += int(mentions[len(mentions) // 2] == mentions[-1] > 0)
        output = model(**micro.inputs)
        optimizer.zero_grad()
        output.loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        for group in optimizer.param_groups:
            group["lr"] = LR * rate_at(step, STEPS, 0.1)
        optimizer.step()
        means = {name: output.sums[name].item() / max(micro.counts[name], 1) for name in LOSSES if name in output.sums}
        rows.append({"loss": output.loss.item(), "gradient_norm": norm.item(), **means})
    assert idle, "in some step, only the second rank must be without mentions"
    return rows, dict(model.named_parameters())


def assert_same_run(out, plain):
    rows, weights = plain
    for got, want in zip(read_rows(out / "metrics.jsonl"), rows, strict=True):
        losses = {name: value for name, value in want.items() if name != "gradient_norm"}
        assert {name: got[name] for name in losses} == pytest.approx(losses, abs=1e-5)
        # The norm reaches 180, where neighbouring fp32 numbers are more than 1e-5 apart, so its bound is relative.
        assert got["gradient_norm"] == pytest.approx(want["gradient_norm"], rel=1e-5)
    torch.testing.assert_close(last_state(out).weights(), weights, atol=1e-5, rtol=0)


def eager_zero3(folder):
    """Stage 3 with no parameter kept whole, as the large ones of a real model are not."""
    settings = json.loads(find_file("zero3", "ds_configs", ".json").read_text())
    settings["zero_optimization"] |= {
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
        "sub_group_size": 20_000,
    }
    (folder / "eager.json").write_text(json.dumps(settings))
    return folder / "eager.json"


@pytest.mark.parametrize(
    ("ranks", "config", "more"),
    [
        (1, "zero1", {}),
        (1, "zero1", {"micro_batch_size": 2, "activation_checkpointing": True}),
        (2, "zero1", {"micro_batch_size": 2, "activation_checkpointing": True}),
        (2, "zero2", {}),
        (2, "zero2", {"micro_batch_size": 1, "activation_checkpointing": True, "workers": 1}),
        (2, "zero3", {}),
        (2, "eager", {"micro_batch_size": 2, "activation_checkpointing": True}),
        (2, "zero3-offload", {"micro_batch_size": 2}),
    ],
    ids=str,
)
def test_zero_matches_one_plain_process(options, plain, tmp_path, ranks, config, more):
    config = eager_zero3(tmp_path) if config == "eager" else config
    succeed("pretrain", ranks, out=tmp_path / "run", deepspeed_config=config, **options, **more)
    assert_same_run(tmp_path / "run", plain)


@pytest.mark.parametrize("config", ["zero2", "zero3"])
def test_questions_match_one_plain_process_where_a_rank_has_none(world, options, tmp_path, config):
    rows = write_rows(tmp_path / "a.jsonl", read_rows(world.sample / "corpus.jsonl")[:2])
    shards = [world.build_shards(tmp_path / "asking", corpus=rows, valid_share=0, questions=3), options["shards"][1]]
    model, _ = world.model(shards=shards[0])
    remember_graph(model.config, world.graph, tmp_path / "init")
    model.save_pretrained(tmp_path / "init")
    asking = options | {"shards": shards, "init": tmp_path / "init"}
    succeed("pretrain", 2, out=tmp_path / "run", deepspeed_config=config, micro_batch_size=2, **asking)
    assert any(row["ask_loss"] for row in read_rows(tmp_path / "run/metrics.jsonl"))
    assert_same_run(tmp_path / "run", plain_run(world, asking, shards=shards[0]))


def test_round_robin_gradients_do_not_scramble_the_saved_weights(options, plain, tmp_path):
    """Many published configs set it."""
    zero = {"stage": 2, "round_robin_gradients": True, "offload_optimizer": {"device": "cpu"}}
    (config := tmp_path / "config.json").write_text(json.dumps({"zero_optimization": zero}))
    succeed("pretrain", 2, out=tmp_path / "run", deepspeed_config=config, micro_batch_size=2, **options)
    assert_same_run(tmp_path / "run", plain)


def with_few_tokens():
    """Prints how many of each step's passes are real."""

    def step(engine, number, micro_batches, *others, real=Engine.step):
        tokens = [micro.counts["tokens"] for micro in micro_batches]
        assert max(tokens) <= memory.CPU_TOKENS, tokens
        print(f"step {number}: {np.count_nonzero(tokens)} of {len(tokens)} passes", flush=True)
        return real(engine, number, micro_batches, *others)

    memory.CPU_TOKENS, Engine.step = 56, step


@pytest.mark.parametrize("config", ["zero1", "zero2", "eager"])
def test_ranks_whose_tokens_need_different_numbers_of_passes_stay_in_step(world, options, tmp_path, config):
    options = options | {"token_dropping": 0.75}
    plain = plain_run(world, options)
    config = eager_zero3(tmp_path) if config == "eager" else config
    output = succeed("pretrain", 2, prepare=with_few_tokens, out=tmp_path / "run", deepspeed_config=config, **options)
    passes = [tuple(map(int, found)) for found in re.findall(r"step \d: (\d) of (\d) passes", output)]
    assert len({total for _, total in passes}) > 1 and any(0 < real < total for real, total in passes), passes
    assert_same_run(tmp_path / "run", plain)


@pytest.mark.parametrize("config", ["zero1", "zero2", "eager"])
def test_fp8_follows_fp32_under_every_stage_and_saves_ordinary_weights(options, plain, tmp_path, config):
    config = eager_zero3(tmp_path) if config == "eager" else config
    assert ", fp8," in succeed("pretrain", 2, out=tmp_path / "run", deepspeed_config=config, precision="fp8", **options)
    losses = [row["loss"] for row in read_rows(tmp_path / "run/metrics.jsonl")]
    np.testing.assert_allclose(losses, [row["loss"] for row in plain[0]], rtol=0.01)
    weights = last_state(tmp_path / "run").weights()
    assert {name: (one.dtype, one.shape) for name, one in weights.items()} == {
        name: (torch.float32, one.shape) for name, one in plain[1].items()
    }


def test_the_papers_model_matches_in_its_gradient_norm_too(world, options, tmp_path):
    changes = {"scorer": "paper", "objectives": ["paper"]}
    model = world.model(**changes)[0]
    remember_graph(model.config, world.graph, tmp_path / "init")
    model.save_pretrained(tmp_path / "init")
    settings = options | changes | {"init": tmp_path / "init"}
    succeed("pretrain", 2, out=tmp_path / "run", deepspeed_config="zero2", **settings)
    rows, _ = plain_run(world, options, **changes)
    for got, want in zip(read_rows(tmp_path / "run/metrics.jsonl"), rows, strict=True):
        assert {name: got[name] for name in want} == pytest.approx(want, abs=1e-5)


def test_a_run_moves_between_ranks_and_stages_with_its_optimizer_state(options, plain, tmp_path):
    """With no time allowed, each launch takes one step."""
    run = partial(succeed, "pretrain", out=tmp_path / "run", max_minutes=0, **options)
    for step, (ranks, config) in enumerate(
        [(2, "zero2"), (3, eager_zero3(tmp_path)), (1, "zero1"), (2, "zero3-offload")], 1
    ):
        assert f"Stopped at step {step} of 4" in run(ranks=ranks, deepspeed_config=config)
    assert_same_run(tmp_path / "run", plain)


@pytest.mark.parametrize("config", ["zero1", "zero3"])
def test_bf16_follows_fp32_and_deepspeeds_own_tool_reads_the_same_weights(options, plain, tmp_path, config):
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    succeed("pretrain", 2, out=tmp_path, deepspeed_config=config, precision="bf16", **options)
    losses = [row["loss"] for row in read_rows(tmp_path / "metrics.jsonl")]
    np.testing.assert_allclose(losses, [row["loss"] for row in plain[0]], rtol=0.01)
    theirs = get_fp32_state_dict_from_zero_checkpoint(str(tmp_path / "checkpoints"))
    torch.testing.assert_close(last_state(tmp_path).weights(), dict(theirs), atol=0, rtol=0)


def test_the_rate_rises_and_falls_in_straight_lines():
    assert [rate_at(step, 5, 0.4) for step in range(1, 6)] == [0.5, 1, 0.75, 0.5, 0.25]
    assert rate_at(1, 1, 0.1) == 1
