"""`dkplm.api.graphs`: the graph commands for Python."""
