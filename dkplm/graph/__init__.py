"""Knowledge graphs: their readers, the memory-mapped store, subgraphs and TransE vectors."""
