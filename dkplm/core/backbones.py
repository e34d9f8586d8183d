"""The checkpoints that a model can start from."""

FAMILIES = {
    "bert": "bert",
    "roberta": "roberta",
    "xlm-roberta": "roberta",
    "camembert": "roberta",
    "distilbert": "distilbert",
    "modernbert": "modernbert",
}
"""Each `model_type` of transformers, and its module in `dkplm.model.backbones`."""

SUPPORTED = "BERT, RoBERTa, XLM-R, DistilBERT or ModernBERT"
"""For messages."""
