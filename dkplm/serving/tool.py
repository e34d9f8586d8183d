"""Offers `ask` to a language model, by the Model Context Protocol."""

from importlib.metadata import version
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field
from starlette.exceptions import HTTPException

from dkplm.core.errors import DkplmError
from dkplm.serving.batches import Batcher
from dkplm.serving.schemas import Answers


def make_tool_server(batcher: Batcher) -> MCPServer:
    if "ask" not in batcher.model.operations.offers:
        raise DkplmError(f"{batcher.model.name}: answers no questions, which --mcp needs. Make one with `dkplm teach`.")
    server = MCPServer("dkplm", version=version("dkplm"), log_level=None)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False))
    async def ask(
        question: Annotated[str, Field(description="One question in plain English, which names an entity.")],
        mentions: Annotated[dict[str, str] | None, Field(description="To correct a link: {name: entity id}.")] = None,
        limit: Annotated[int, Field(ge=1, description="The most answers to list. `count` counts them all.")] = 50,
    ) -> Answers:
        """Answers a question from a knowledge graph, over a few hops, with the chain of facts behind each answer.

        It cannot rank, compare, negate, or answer yes or no. Where it has no answer, `declined` says why.
        """
        try:
            result = await batcher.call("ask", {"question": question, "mentions": mentions}, len(question))
        except HTTPException as refusal:
            raise ToolError(refusal.detail) from None
        return Answers(**result | {"answers": result["answers"][:limit]})

    return server
