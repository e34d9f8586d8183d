"""What makes transformers' pipelines, AutoProcessor and padded inputs work. `dkplm.model.registration` names these."""
