"""Writes the facts that `dkplm.extract` gives."""

from dkplm.inference.output import write_facts

__all__ = ["write_facts"]
