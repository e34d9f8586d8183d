"""Signed relations: a relation together with the direction in which an edge follows it.

Row 0 is the self edge. For an entity e, row 1 + 2r leads to a neighbour n with (n, r, e), and 2 + 2r to one with
(e, r, n). The functions take integers, arrays or tensors.
"""

from typing import Any

SELF = 0


def count(relations: int) -> int:
    """How many signed relations a graph with so many relations has."""
    return 1 + 2 * relations


def incoming(relation: Any) -> Any:
    return 1 + 2 * relation


def outgoing(relation: Any) -> Any:
    return 2 + 2 * relation


def relation_of(signed: Any) -> Any:
    """-1 for the self edge."""
    return (signed - 1) // 2


def is_outgoing(signed: Any) -> Any:
    return (signed != SELF) & (signed % 2 == 0)


def reverse(signed: Any) -> Any:
    """The same fact's signed relation at its other end. Not for the self edge."""
    return signed + 1 - 2 * is_outgoing(signed)
