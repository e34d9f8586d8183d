"""From raw text to facts: finds mentions, names the relation of each pair, and writes or merges the facts."""
