"""The families of backbones. Each module owns one family's layers, its settings and the names of its weights."""

from dkplm.core.errors import DkplmError
from dkplm.model.backbones.bert import Bert
from dkplm.model.backbones.distilbert import DistilBert
from dkplm.model.backbones.family import Family
from dkplm.model.backbones.modernbert import ModernBert
from dkplm.model.backbones.roberta import Roberta

_FAMILIES = {kind.name: kind() for kind in (Bert, Roberta, DistilBert, ModernBert)}


def family_named(name: str) -> Family:
    if name not in _FAMILIES:
        raise DkplmError(f"The model's backbone is of an unknown family, {name!r}. Upgrade dkplm.")
    return _FAMILIES[name]
