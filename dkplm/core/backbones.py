"""The checkpoints that a model can start from."""

FAMILIES = {"bert": "bert", "roberta": "roberta", "xlm-roberta": "roberta", "camembert": "roberta"}
"""Each `model_type` of transformers, and whose special tokens and positions it has."""
