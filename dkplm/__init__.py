"""DKPLM: language models that choose facts from a knowledge graph to suit the text."""
