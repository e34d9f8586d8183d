"""Holds the public path `dkplm.extraction.output`. Extraction itself is in `dkplm.inference`."""
