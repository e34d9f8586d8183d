"""A server on loopback, in a thread of the test's own process."""

import threading
import time
from contextlib import contextmanager
from functools import partial

import httpx

import dkplm
from dkplm.serving.batches import Batcher
from dkplm.serving.folder import WatchedModel
from dkplm.serving.server import bind, make_server

HOSTILE = '<img src=x onerror="document.title=1">{{ 7*7 }}'
DIRECTOR = "What is the director of Low Tide?"
TOKEN = "a-token-for-tests"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Client(httpx.Client):
    def __init__(self, url, batcher=None):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)
        self.url, self.batcher = url, batcher

    def call(self, name, /, **fields):
        response = self.post(f"/{name}", json=fields)
        assert response.status_code == 200, response.text
        return response.json()

    @property
    def model(self):
        return self.batcher.model.operations.predictor


@contextmanager
def serving(folder, *, token="", queue=64, address="127.0.0.1"):
    """It listens on loopback, under the rules for `address`. Only `check` takes up an update."""
    batcher = Batcher(WatchedModel(str(folder), partial(dkplm.load, device="cpu", precision="fp32")), queue)
    server = make_server(batcher, address, address, token, 100_000)
    with bind("127.0.0.1", 0, token) as listener:
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],))
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", batcher) as client:
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()
