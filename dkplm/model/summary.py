"""What kind of thing each mentioned entity is, added to its token before the first layer. The paper has no such box."""

import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.batch import Batch, Summaries
from dkplm.model.config import DkplmConfig
from dkplm.model.preset import PresetLinear

GAIN = 3.0
"""Keys are short, so without it the projection would need far more steps than a small task has."""


class Summary(nn.Module):
    """The embeddings [T, hidden] and the relation keys [steps, key] -> [T, hidden].

    An entity's own vector tells it from others, which a small task can only memorise. Its relations are shared with
    every entity of its kind. They do not depend on the text, so all layers can read them.
    """

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        # It starts at zero, so a new model equals its backbone.
        self.projection = PresetLinear(Summaries.BAGS * config.key_size, config.hidden_size, gain=0)

    def forward(self, tokens: Tensor, batch: Batch, keys: Tensor) -> Tensor:
        if (bags := batch.summaries) is None:
            raise ValueError("The model reads summaries, and the batch has none. Collate it with `summaries=True`.")
        weights = (GAIN * bags.weight).to(keys.dtype)
        sums = F.embedding_bag(bags.relation, keys, bags.starts, mode="sum", per_sample_weights=weights)
        roots = self.projection(self.dropout(sums.view(-1, self.projection.in_features)))
        return tokens + batch.mention_index.sum(roots.index_select(0, batch.mention_root)).to(tokens.dtype)
