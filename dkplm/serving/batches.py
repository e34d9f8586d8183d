"""Queues requests, and runs those that have gathered as a batch. None waits for a batch to fill."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Hashable
from concurrent.futures import Future
from queue import Full, Queue
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from dkplm.serving.folder import WatchedModel
from dkplm.serving.operations import Fields

MOST_IN_BATCH = 32
LONG_BYTES = 4096
"""A larger request may take seconds, so it runs alone, on a thread that the short ones do not wait for."""
_SOONER = {"extract": 512, "entities": 0}
"""Extraction runs the model on every pair of mentions, and a search reads every name of the graph."""


class Job(NamedTuple):
    name: str
    fields: Fields
    result: Future[Any]


class Batcher:
    """The model runs on two threads of its own, so the event loop stays free for the health check."""

    def __init__(self, model: WatchedModel, capacity: int) -> None:
        self.model, self.short, self.long = model, Queue[Job](capacity), Queue[Job](capacity)
        for queue, most in ((self.short, MOST_IN_BATCH), (self.long, 1)):
            threading.Thread(target=self._work, args=(queue, most), name="model", daemon=True).start()

    async def call(self, name: str, fields: Fields, size: int = 0) -> Any:
        """Raises an `HTTPException`. `size` is the request's, in bytes."""
        job = Job(name, fields, Future())
        try:
            (self.long if size > _SOONER.get(name, LONG_BYTES) else self.short).put_nowait(job)
        except Full:
            raise HTTPException(503, "Too many requests are waiting. Try again shortly.") from None
        if isinstance(result := await asyncio.wrap_future(job.result), HTTPException):
            raise result
        return result

    def _work(self, queue: Queue[Job], most: int) -> None:
        while True:
            self._run([queue.get(), *(queue.get() for _ in range(min(queue.qsize(), most - 1)))])

    def _run(self, jobs: list[Job]) -> None:
        operations = self.model.operations
        batches: dict[Hashable, list[Job]] = defaultdict(list)
        for job in jobs:
            if job.result.set_running_or_notify_cancel():
                batches[operations.kind(job.name, job.fields)].append(job)
        for batch in batches.values():
            for job, result in zip(batch, operations.run(batch[0].name, [job.fields for job in batch]), strict=True):
                job.result.set_result(result)
