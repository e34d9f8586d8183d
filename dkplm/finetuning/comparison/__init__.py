"""`dkplm compare`: measures whether a graph helps a task, by fine-tuning with it and with two controls."""
