"""Tiny checkpoints of the families that the shared world lacks."""

from string import ascii_letters, digits, punctuation

import pytest
import torch
import transformers
from transformers import AutoModelForMaskedLM, AutoTokenizer

SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}


def write(folder, config, tokenizer):
    """Every weight is random, so that a norm or a bias under the wrong name changes the output."""
    config.vocab_size = len(tokenizer)
    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def world(world):
    word_pieces = AutoTokenizer.from_pretrained(world.backbones["bert"])
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *ascii_letters, *digits, *punctuation, "<mask>"]
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
    modern = SHAPE | special | {"intermediate_size": 24, "local_attention": 8, "global_attn_every_n_layers": 2}
    biases = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), True)
    checkpoints = {
        "xlm-roberta": (
            transformers.XLMRobertaConfig(**SHAPE, intermediate_size=48, hidden_act="gelu_new", type_vocab_size=1),
            transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces]),
        ),
        "distilbert": (transformers.DistilBertConfig(dim=32, n_layers=3, n_heads=2, hidden_dim=48), word_pieces),
        "modernbert": (transformers.ModernBertConfig(**modern), word_pieces),
        "modernbert-with-biases": (transformers.ModernBertConfig(**modern, **biases, decoder_bias=False), word_pieces),
    }
    world.backbones |= {name: write(world.folder / name, *parts) for name, parts in checkpoints.items()}
    return world
