"""Questions as paths in a graph: spelling them, finding their entities, and answering them from a model's scores."""
