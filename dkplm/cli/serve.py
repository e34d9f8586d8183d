"""`dkplm serve`."""

import logging
import os
import signal
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

from tyro.conf import Suppress

from dkplm.cli.use import Loading
from dkplm.core.errors import DkplmError


@dataclass(frozen=True, kw_only=True)
class ServedLoading(Loading):
    """How the model is loaded. --token is the server's, so a private repository's comes from HF_TOKEN."""

    token: Suppress[None] = None


def serve(
    model: str,
    /,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    token: str | None = None,
    token_file: Path | None = None,
    mcp: bool = False,
    max_bytes: int = 2**20,
    queue: int = 256,
    in_place: bool = False,
    loading: ServedLoading,
) -> None:
    """Serve a model over HTTP, with a page to try it on. When its folder changes, the new model takes over.

    Args:
        model: A model's folder or hub id, or a run.
        port: 0 takes any free one.
        host: The address to listen on. Any but loopback needs a token.
        token: What requests must bear. Other users can read a command line, so prefer the variable DKPLM_TOKEN.
        token_file: A file that holds the token, in place of either.
        mcp: In place of HTTP, offer `ask` as a tool on standard input and output, by the Model Context Protocol.
        max_bytes: The largest request.
        queue: How many short requests may wait, and how many long ones. Any more get status 503.
        in_place: Make no temporary copy of the model. Its files must then never be written over, as those of a run or
            a --graph never may.
    """
    if not 0 <= port < 2**16 or min(max_bytes, queue) < 1:
        raise DkplmError("Give a --port from 0 to 65535, and a --max-bytes and a --queue of 1 or more.")
    given = token_file.read_text("utf-8-sig", "replace") if token_file else token
    if given is not None and not given.strip():
        raise DkplmError(f"{token_file or '--token'}: is empty. Give a long random token.")
    token = (given or os.environ.get("DKPLM_TOKEN", "")).strip()
    if not all(map(find_spec, ["mcp"] if mcp else ["fastapi", "uvicorn"])):
        raise DkplmError("Serving needs the extra `serve`. In dkplm's folder, run: pip install '.[serve]'")
    if loading.subfolder and Path(model).is_dir():
        # That is the folder to copy and to watch.
        model, loading = str(Path(model, loading.subfolder)), replace(loading, subfolder=None)
    from dkplm.serving.batches import Batcher
    from dkplm.serving.folder import WatchedModel

    def start() -> Batcher:
        # Under --mcp, standard output is the protocol's.
        with redirect_stdout(sys.stderr):
            return Batcher(WatchedModel(model, loading.load, in_place), queue)

    # The model's notes on how it read its input would come with every request.
    logging.getLogger("dkplm").setLevel(logging.WARNING)
    logging.getLogger("dkplm.serving").setLevel(logging.INFO)
    # An orderly exit removes the model's copy.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if mcp:
        from dkplm.serving.tool import make_tool_server

        with (batcher := start()).model.watching():
            # The SDK cannot stop while it waits for input, so a signal must find the main thread elsewhere.
            (session := Thread(target=make_tool_server(batcher).run, daemon=True)).start()
            session.join()
    else:
        from dkplm.serving import server

        with server.bind(host, port, token) as listener, (batcher := start()).model.watching():
            server.serve(batcher, listener, host, token, max_bytes)
