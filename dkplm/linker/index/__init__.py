"""The dictionary from names to entities: its sources, its construction and its cache."""
