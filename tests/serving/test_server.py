import asyncio
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import mcp
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import positive_data_acceptance

import dkplm
from dkplm.api import graphs
from dkplm.cli.main import main
from dkplm.linker import Linker
from dkplm.serving.folder import WatchedModel
from dkplm.serving.operations import Operations
from dkplm.serving.tool import make_tool_server
from tests.launch import Launch
from tests.serving.support import DIRECTOR, HOSTILE, TOKEN, Client, serving, until
from tests.test_manual import blocks

JSON = {"Content-Type": "application/json"}
TEXT, EX = "Low Tide is by North Studio.", "http://example.org/"
PAIR = {"text": TEXT, "spans": [[0, 8], [15, 27]]}
NO_TORCH = """
import sys

class Hider:
    def find_spec(self, name, *_):
        assert name not in ("torch", "transformers")

sys.meta_path.insert(0, Hider())
from dkplm.cli.main import main
main()
"""


def rounded(value):
    """A batch adds its numbers in another order."""
    if isinstance(value, dict):
        return {key: rounded(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return pytest.approx(value, abs=1e-5) if isinstance(value, float) else value


def labels(result):
    return [one["label"] for one in result["answers"]]


@contextmanager
def held(client, monkeypatch, pool, text="Reef"):
    """Keeps one of the model's threads in a request until the block ends."""
    began, may_end, link = threading.Event(), threading.Event(), Operations.link

    def slow(operations, batch):
        if batch == [{"text": text}]:
            began.set()
            assert may_end.wait(60)
        return link(operations, batch)

    monkeypatch.setattr(Operations, "link", slow)
    request = pool.submit(client.call, "link", text=text)
    assert began.wait(60)
    try:
        yield
    finally:
        may_end.set()
    assert request.result()["text"] == text


def at_once(client, monkeypatch, name, bodies):
    """The responses to requests that were all waiting together, in this order."""
    with ThreadPoolExecutor(len(bodies) + 1) as pool, held(client, monkeypatch, pool):
        requests = []
        for body in bodies:
            requests.append(pool.submit(client.post, f"/{name}", json=body))
            until(lambda: client.batcher.short.qsize() == len(requests))
    return [request.result() for request in requests]


def spy(monkeypatch, model, method):
    sizes, call = [], getattr(model, method)
    monkeypatch.setattr(model, method, lambda rows, **options: sizes.append(len(rows)) or call(rows, **options))
    return sizes


def test_each_endpoint_gives_what_python_gives(asker, relater, taught, tuned):
    model, other = (dkplm.load(folder, precision="fp32") for folder in (taught, tuned["relation"]))
    assert labels(asker.call("ask", question=DIRECTOR)) == ["North Studio"]
    named = {"question": "What is the director of it?", "mentions": {"it": f"{EX}remake"}}
    for fields in ({"question": DIRECTOR}, {"question": "What is the director of Atlantis?"}, {"question": ""}, named):
        assert asker.call("ask", **fields) == model.ask(**fields)
    assert asker.call("explain", text=TEXT, top=1) == model.explain(TEXT, top=1).to_json()
    [mentions] = Linker(model.graph).link([TEXT])
    assert [tuple(one.values()) for one in asker.call("link", text=TEXT)["mentions"]] == [
        (0, 8, f"{EX}tide", mentions[0].score),
        (15, 27, f"{EX}north", mentions[1].score),
    ]
    for row in (PAIR | {"id": "a"}, {"sentence": TEXT, "head": "Low Tide", "tail": "North Studio", "label": "x"}):
        assert relater.call("predict", **row) == other.predict(**row)
    assert relater.call("explain", **PAIR) == other.explain(**PAIR).to_json()
    assert relater.call("extract", text=TEXT, threshold=0) == list(other.extract(TEXT, threshold=0)) != []


def test_it_offers_only_what_the_model_can_do(asker, relater):
    for client, own in ((asker, {"/ask"}), (relater, {"/predict", "/extract"})):
        paths = set(client.get("/openapi.json").json()["paths"])
        assert paths == own | {"/explain", "/link", "/entities", "/model", "/health"}
    response = relater.post("/ask", json={"question": DIRECTOR})
    assert response.status_code == 404 and "offers /predict, /explain" in response.json()["detail"]
    assert asker.get("/docs").status_code == asker.get("/redoc").status_code == 404


def test_a_model_with_no_graph_only_predicts_and_one_row_a_request(taught, tmp_path):
    row = {"question": "Where?", "context": "In Varn."}
    train = [row | {"answers": [{"text": "Varn", "answer_start": 3}]}]
    dkplm.prepare("qa", init=taught, train=train, knowledge="none").save(tmp_path / "plain")
    with serving(tmp_path / "plain") as client:
        assert client.get("/model").json()["offers"] == ["predict"]
        assert client.call("predict", **row) == client.model.predict(**row)
        several = client.post("/predict", json={"context": "In Varn.", "qas": [{"question": "Where?"}] * 2})
        assert several.json() == {"detail": "the request: holds 2 rows. Send one a request."}
        with pytest.raises(dkplm.DkplmError, match="answers no questions"):
            make_tool_server(client.batcher)


def test_a_copy_is_private_and_can_be_done_without(asker, taught):
    assert Path(asker.model.name).stat().st_mode & 0o777 == 0o700
    assert WatchedModel(str(taught), dkplm.load, in_place=True).operations.predictor.name == str(taught.resolve())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reef", ["Reef", "Reef", "Reef Buoy"]),
        ("  STUD ", ["North Studio", "South Studio"]),
        ("ossel", ["Össel"]),
        ("remake", ["Reef"]),
        ("199", ["1994"]),
        ("7*7", [HOSTILE]),
        (".*", []),
        (" ", []),
    ],
)
def test_entities_are_found_by_any_part_of_a_name(asker, name, expected):
    assert [one["label"] for one in asker.call("entities", name=name)] == expected


def test_questions_share_a_batch_and_a_bad_one_fails_alone(asker, monkeypatch):
    good = [{"question": DIRECTOR}, {"question": "What is the country of it?", "mentions": {"it": f"{EX}south"}}]
    bad = [{"question": DIRECTOR, "mentions": {"Low Tide": "Q1"}}, {"question": "a " * 900}]
    sizes = spy(monkeypatch, asker.batcher.model.operations, "ask")
    first, unknown, long, last = at_once(asker, monkeypatch, "ask", [good[0], *bad, good[1]])
    assert sizes[0] == 4
    assert [first.json(), last.json()] == rounded([asker.model.ask(**fields) for fields in good])
    assert (unknown.status_code, long.status_code) == (422, 422)
    assert unknown.json()["detail"].startswith("the request: mentions 'Q1', an id that the graph lacks")


def test_rows_share_a_batch_and_a_bad_one_fails_alone(relater, monkeypatch):
    rows = [PAIR | {"spans": [[0, end], [15, 27]], "id": end} for end in (8, 3, 99, 14)]
    rows.append({"sentence": TEXT, "head": "North Studio", "tail": "Low Tide"})
    expected = [relater.model.predict(**row) for row in rows if row.get("id") != 99]
    sizes = spy(monkeypatch, relater.model, "predict_many")
    responses = at_once(relater, monkeypatch, "predict", rows)
    assert sizes[0] == 4
    assert responses.pop(2).status_code == 422
    assert [response.json() for response in responses] == rounded(expected)


def test_texts_to_extract_from_share_a_batch_if_their_options_agree(relater, monkeypatch):
    texts = [{"text": "Nothing."}, {"text": TEXT, "id": "a"}, {"text": "Reef is from Varn."}]
    expected = [list(relater.model.extract(row, threshold=0)) for row in texts]
    sizes = spy(monkeypatch, relater.model, "extract")
    bodies = [*(row | {"threshold": 0} for row in texts), {"text": TEXT, "threshold": 1}]
    assert [one.json() for one in at_once(relater, monkeypatch, "extract", bodies)] == rounded([*expected, []])
    assert sizes == [3, 1] and list(map(len, expected)) == [0, 2, 2]


def test_a_long_request_holds_up_neither_short_ones_nor_the_health_check(asker, monkeypatch):
    with ThreadPoolExecutor() as pool, held(asker, monkeypatch, pool, "Reef " * 1000):
        assert labels(asker.call("ask", question=DIRECTOR)) == ["North Studio"]
        assert asker.get("/health").json()["status"] == "ok"


def test_a_full_queue_gets_503_and_the_health_check_still_answers(taught, monkeypatch):
    with serving(taught, queue=1) as client, ThreadPoolExecutor() as pool:
        with held(client, monkeypatch, pool):
            waiting = pool.submit(client.call, "ask", question=DIRECTOR)
            until(client.batcher.short.full)
            refused = client.post("/ask", json={"question": DIRECTOR})
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert client.get("/health").status_code == 200
        assert waiting.result() == client.call("ask", question=DIRECTOR)


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"", 422, "is not a JSON object"),
        (b'{"question": "a"', 422, "is not JSON, at character 16"),
        (b'"questions.txt"', 422, "is not a JSON object"),
        (b"{}", 422, "at 'question': Field required"),
        (b'{"question": NaN}', 422, "valid string"),
        (b'{"question": "a", "file": "questions.txt"}', 422, "at 'file': Extra"),
        (b'{"question": "a", "mentions": [{"start": 0, "entity": "a"}]}', 422, "at 'mentions.0.end'"),
        (b'{"question": "a", "mentions": [{"start": 0, "end": 9, "entity": "a"}]}', 422, "outside its text"),
        (b'{"question": "\xff"}', 400, "parsing the body"),
        pytest.param(b"[" * 50_000, 400, "parsing the body", id="deep"),
        pytest.param(b" " * 8_000_000, 413, "larger than 100,000 bytes", id="large"),
        pytest.param([b" " * 30_000] * 4, 413, "larger than 100,000 bytes", id="chunked"),
    ],
)
def test_a_bad_request_gets_a_clear_refusal(asker, content, status, words):
    response = asker.post("/ask", content=iter(content) if isinstance(content, list) else content, headers=JSON)
    assert response.status_code == status and words in response.json()["detail"]


def test_only_json_is_taken_and_it_may_hold_half_an_emoji(asker):
    assert asker.post("/ask", content=b'{"question": ""}', headers={"Content-Type": "text/plain"}).status_code == 415
    for name, field in (("ask", "question"), ("explain", "text"), ("link", "text")):
        assert asker.post(f"/{name}", content=json.dumps({field: "Reef \ud83d"}), headers=JSON).status_code == 200


def test_a_request_cannot_name_a_file_and_no_response_names_one(asker, relater, tuned, tmp_path, monkeypatch):
    (file := tmp_path / "rows.jsonl").write_text(json.dumps(PAIR | {"question": DIRECTOR}))
    assert relater.model.predict_many(str(file)) and asker.model.ask_many(str(file))[0]["answers"]
    assert asker.call("ask", question=str(file))["declined"]
    assert relater.call("extract", text=str(file), threshold=0) == []
    bodies = [str(file), [str(file)], {"records": str(file)}, {"text": str(file)}, {"self": str(file)}]
    assert {relater.post("/predict", json=body).status_code for body in bodies} == {422}
    for option in ("graph", "tagger"):
        assert relater.post("/extract", json={"text": TEXT, option: str(tuned["tag"])}).status_code == 422
    unknown = relater.post("/extract", json={"text": TEXT, "relations": ["x"]})
    assert unknown.json()["detail"].startswith("the model: knows no relation 'x'")
    monkeypatch.setattr(relater.model, "explain", lambda **_: dkplm.load(tmp_path))
    failed = relater.post("/explain", json=PAIR)
    assert (failed.status_code, failed.json()) == (500, {"detail": "The request failed. The server's log says why."})


def test_a_refusal_names_the_requests_fields_and_no_flags(relater, tuned):
    def detail(client, name, **fields):
        return client.post(f"/{name}", json=fields).json()["detail"]

    unknown = detail(relater, "extract", text=TEXT, relations=["a. Try --graph"])
    assert unknown.startswith("""the model: knows no relation 'a. Try --graph'. Give "relations" some of [""")
    with serving(tuned["classify"]) as client:
        for row in ({"text": "Reef"}, {"other": "Reef"}, {"text": "a", "sentence": "b", "review": "c"}):
            refusal = detail(client, "predict", **row, weight=1)
            assert refusal.startswith("the request: ") and refusal.endswith(".") and "--" not in refusal


@pytest.mark.parametrize(
    ("host", "status"),
    [("LocalHost:1", 200), ("[::1]:80", 200), ("127.0.0.1", 200), ("localhost.example:80", 400), ("", 400)],
)
def test_on_loopback_the_host_is_checked(asker, host, status):
    assert asker.get("/health", headers={"Host": host}).status_code == status
    assert asker.post("/ask", json={"question": ""}, headers={"Host": host}).status_code == status


def test_under_the_rules_for_another_address_a_token_takes_the_place_of_the_host(taught):
    with serving(taught, token=TOKEN, address="0.0.0.0") as client:
        client.headers["Host"] = "films.example"
        assert client.get("/health").status_code == client.get("/").status_code == 200
        for wrong in (b"", b"Bearer", b"Bearer \xe9", f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}"):
            assert client.post("/ask", content=b"{", headers={"Authorization": wrong}).status_code == 401
        assert client.get("/model").status_code == client.get("/openapi.json").status_code == 401
        client.headers["Authorization"] = f"bearer {TOKEN}"
        assert labels(client.call("ask", question=DIRECTOR)) == ["North Studio"]
        assert client.get("/openapi.json").json()["paths"]["/ask"]["post"]["security"]


def test_the_command_refuses_before_it_listens(asker, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("DKPLM_TOKEN", " ")
    (tmp_path / "token").write_text("\n")

    def refusal(*words):
        with pytest.raises(SystemExit) as ended:
            main(["serve", str(tmp_path), *map(str, words)])
        return str(ended.value)

    assert "Change --host or --port" in refusal("--port", asker.base_url.port)
    assert "Give a --port from 0" in refusal("--port", 70_000)
    assert str(tmp_path) in refusal("--port", 0)
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("It took the address."))
    for host in ("0.0.0.0", "::", "0"):
        assert "needs a token" in refusal("--host", host)
    assert "--token: is empty" in refusal("--token", "")
    assert "is empty" in refusal("--host", "0.0.0.0", "--token-file", tmp_path / "token")


def test_the_token_flag_is_the_servers_and_never_reaches_the_hub(monkeypatch):
    tokens = []
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("dkplm.serving.server.bind", lambda host, port, token: tokens.append(token) or nullcontext())
    monkeypatch.setattr("dkplm.cli.use.Loading.load", lambda loading, _: sys.exit(tokens.append(loading.token)))
    with pytest.raises(SystemExit):
        main(["serve", "someone/model", "--token", TOKEN])
    assert tokens == [TOKEN, None]


@pytest.fixture(scope="module")
def updated(taught, tmp_path_factory):
    """Low Tide has another director."""
    folder = tmp_path_factory.mktemp("updated")
    for name, studio in (("add", "south"), ("remove", "north")):
        (folder / f"{name}.tsv").write_text(f"{EX}tide\t{EX}director\t{EX}{studio}\n")
    graphs.update(taught, folder / "model", add=[folder / "add.tsv"], remove=[folder / "remove.tsv"])
    return folder / "model"


def repoint(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


def test_updates_are_taken_up_and_broken_ones_are_not_with_no_failed_request(taught, updated, tuned, tmp_path):
    first, link = shutil.copytree(taught, tmp_path / "first"), tmp_path / "current"
    repoint(link, first)
    with serving(link) as client, ThreadPoolExecutor() as pool:
        stop, watched = threading.Event(), client.batcher.model
        old, copy = weakref.ref(client.model), Path(client.model.name)

        def director():
            return labels(client.call("ask", question=DIRECTOR))[0]

        def keep_asking():
            while not stop.wait(0.02):
                director()

        def settled():
            watched.check()
            watched.check()
            health = client.get("/health").json()
            return director(), health["loads"], health["update_failed"]

        load = [pool.submit(keep_asking) for _ in range(2)]
        try:
            assert settled() == ("North Studio", 1, False)
            # Cutting a mapped file short would end this process.
            for file in (first / "model.safetensors", first / "graph/neighbours.npy"):
                file.write_bytes(b"")
            assert settled() == ("North Studio", 1, True)
            shutil.copytree(updated, first, dirs_exist_ok=True)
            assert settled() == ("South Studio", 2, False)
            shutil.rmtree(first)
            assert settled() == ("South Studio", 2, False)
            assert old() is None and not copy.exists()
            dkplm.export(taught, first)
            assert settled() == ("North Studio", 3, False)
            repoint(link, updated)
            assert settled() == ("South Studio", 4, False)
        finally:
            stop.set()
        assert [one.result() for one in load] == [None, None]
        repoint(link, tuned["tag"])
        watched.check()
        watched.check()
        assert client.call("predict", text="In Varn")["words"] == ["In", "Varn"]
        assert "/ask" not in client.get("/openapi.json").json()["paths"]


def test_the_command_takes_a_token_follows_an_update_and_drains_on_sigterm(taught, updated, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding="utf-8-sig")
    repoint(link := tmp_path / "current", taught)
    launch = Launch("serve", words=[link, "--port", 0, "--token-file", tmp_path / "token"])
    try:
        launch.until(lambda: "Serving" in launch.output)
        client = Client(re.search(r"http://127\.0\.0\.1:\d+", launch.output)[0])
        assert client.get("/model").status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        repoint(link, updated)
        launch.until(lambda: labels(client.call("ask", question=DIRECTOR)) == ["South Studio"])

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", client.base_url.port)) == 0

        def body():
            yield b'{"question": '
            # Once this is answered, the server has read the earlier request's start too.
            client.get("/health")
            launch.signal(signal.SIGTERM)
            until(lambda: not is_listening())
            yield json.dumps(DIRECTOR).encode() + b"}"

        assert labels(client.post("/ask", content=body(), headers=JSON).json()) == ["South Studio"]
        assert launch.wait() == [0]
    finally:
        launch.signal(signal.SIGKILL)
    copies = re.findall(r"from a copy, (\S+)\.$", launch.output, re.M)
    assert len(copies) == 2 and not any(map(os.path.exists, copies))


@pytest.fixture(scope="module")
def without_torch(taught, tmp_path_factory):
    """Python's arguments to serve an ONNX export, where neither torch nor transformers can be imported."""
    dkplm.export(taught, out := tmp_path_factory.mktemp("onnx") / "model", onnx=True, precision="fp32")
    return ["-c", NO_TORCH, "serve", str(out)]


def test_an_onnx_export_is_served_without_torch(asker, without_torch):
    command, environment = [sys.executable, *without_torch, "--port", "0"], os.environ | {"DKPLM_TOKEN": TOKEN}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            client = Client(next(line.split()[-1] for line in process.stderr if line.startswith("Serving")))
            assert client.get("/model").status_code == 401
            client.headers["Authorization"] = f"Bearer {TOKEN}"
            assert client.get("/model").json() == asker.get("/model").json()
            assert client.get("/openapi.json").status_code == 200
            calls = {"ask": {"question": DIRECTOR}, "explain": {"text": TEXT}, "entities": {"name": "reef"}}
            for name, fields in calls.items():
                assert client.call(name, **fields) == rounded(asker.call(name, **fields))
        finally:
            process.terminate()


def test_an_mcp_client_calls_ask(asker, without_torch):
    words = [*without_torch, "--mcp"]
    films, strays = "What has the director North Studio?", []

    async def note(message):
        strays.append(message)

    async def converse():
        command = mcp.StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
        async with mcp.Client(command, message_handler=note) as client:
            calls = {"question": DIRECTOR}, {"question": films, "limit": 1}, {"question": "", "mentions": {"a": "b"}}
            return (await client.list_tools()).tools, [await client.call_tool("ask", one) for one in calls]

    [tool], (answered, limited, failed) = asyncio.run(converse())
    assert (tool.name, tool.input_schema["required"], strays) == ("ask", ["question"], [])
    assert answered.structured_content == json.loads(answered.content[0].text) == rounded(asker.model.ask(DIRECTOR))
    assert (len(limited.structured_content["answers"]), limited.structured_content["count"]) == (1, 2)
    assert failed.is_error and "not in its text" in failed.content[0].text


def test_the_manuals_retriever_runs(asker):
    names = {}
    exec(blocks("docs/serving.md", "python").replace("http://localhost:8000", asker.url), names)
    [document] = names["retriever"].invoke(DIRECTOR)
    assert (document.page_content, document.metadata["entity"]) == ("Low Tide → director → North Studio", f"{EX}north")
    assert names["retriever"].invoke("What is the director of Atlantis?") == []


@pytest.mark.parametrize("server", ["asker", "relater"])
def test_schemathesis_finds_no_fault(server, request):
    client = request.getfixturevalue(server)
    schema = schemathesis.openapi.from_url(f"{client.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    cases = [
        one.as_strategy(generation_mode=mode) for one in operations if one.body for mode in schemathesis.GenerationMode
    ]

    @settings(suppress_health_check=list(HealthCheck))
    @given(st.one_of(cases))
    def check(case):
        # A schema cannot say that a span lies within its text, or that the graph has an id.
        case.call_and_validate(excluded_checks=[positive_data_acceptance])

    check()
