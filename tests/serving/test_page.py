"""The front page, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.serving.support import DIRECTOR, HOSTILE, TOKEN, serving

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
ARROWS = """lines => lines.map(line => {
    const origin = line.ownerSVGElement.getBoundingClientRect();
    const distance = (node, { x, y }) => {
        const box = node.getBoundingClientRect();
        [x, y] = [x + origin.x, y + origin.y];
        return Math.max(box.left - x, x - box.right, box.top - y, y - box.bottom);
    };
    const boxes = [...document.querySelectorAll(".node, .relation span")];
    return [...line.points].map(point => boxes.find(box => distance(box, point) < 5).textContent);
})"""
"""The names of the boxes that each arrow touches on the screen."""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Every page must end with no script error, no outside request, no injected element, and fit its screen."""
    visits = []

    def visit(client, **device):
        page, faults = browser.new_page(**device), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: said.type != "error" or "status of 4" in said.text or faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(client.url) or faults.append(request.url))
        page.goto(client.url)
        visits.append((page, faults))
        return page

    yield visit
    for page, faults in visits:
        assert (faults, page.title(), page.locator("img").count()) == ([], "DKPLM", 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        page.close()


def ask(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Ask", exact=True).click()


def arrows(page, count):
    expect(page.locator("figure polyline")).to_have_count(count)
    return sorted(page.locator("figure polyline").evaluate_all(ARROWS))


def tab_to(page, words):
    for _ in range(20):
        page.keyboard.press("Tab")
        if words in page.evaluate("document.activeElement.closest('button')?.textContent ?? ''"):
            return
    pytest.fail(f"Tab does not reach {words}.")


def test_asking_and_correcting_a_link_by_keyboard_alone(visit, asker):
    page = visit(asker)
    expect(page.get_by_label("Question")).to_be_focused()
    page.keyboard.type("What is the director of Reef?\n")
    expect(page.locator(".answer")).to_have_count(1)
    tab_to(page, "Change")
    page.keyboard.press("Enter")
    expect(page.locator("#candidates b")).to_have_text(["Reef", "Reef", "Reef Buoy"])
    for id, director in (("reef", "South Studio"), ("remake", HOSTILE)):
        tab_to(page, f"example.org/{id}")
        page.keyboard.press("Enter")
        expect(page.locator(".mention")).to_contain_text(f"example.org/{id}")
        expect(page.locator(".answer")).to_have_text([director])
        assert arrows(page, 1) == [["Reef", "director", director]]
        expect(page.locator(".mention")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#candidates b")).to_have_count(3)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_each_fact_is_an_arrow_from_its_head_to_its_tail(visit, asker, device, monkeypatch):
    page = visit(asker, **device)
    ask(page, "What has the director North Studio?")
    page.get_by_role("button", name="The Mast", exact=True).click()
    assert arrows(page, 1) == [["The Mast", "director", "North Studio"]]

    # Three hops and three conditions are more than the tiny model can read.
    chain = [
        ["Overboard", "director", "South Studio"],
        ["Reef Buoy", "director", "South Studio"],
        ["Reef Buoy", "year", "1987"],
        ["Tern", "starred_in_the_first_release_of", "Reef Buoy"],
        ["Reef Buoy", "writer", HOSTILE],
        [HOSTILE, "country", "Varn"],
    ]
    keys = "head", "relation", "tail", "head_label", "relation_label", "tail_label"
    facts = [dict(zip(keys, fact * 2, strict=True)) for fact in chain]
    answers = [{"entity": HOSTILE, "label": HOSTILE, "facts": facts}] * 30
    result = asker.model.ask(DIRECTOR) | {"answers": answers, "count": 30}
    monkeypatch.setattr("dkplm.serving.operations.ask", lambda *_, **__: [result])
    ask(page, DIRECTOR)
    assert arrows(page, 6) == sorted(chain)
    heights = [page.locator(".node").get_by_text(word).bounding_box()["height"] for word in ("Overboard", "Varn")]
    assert heights[0] == heights[1], "A word was broken."
    page.get_by_role("button", name="and 18 more").click()
    expect(page.locator(".answer")).to_have_count(30)


def test_on_a_phone_it_says_why_it_declined_and_takes_a_missing_link(visit, asker):
    page, question = visit(asker, **PHONE), "🎬 What is the director of it?"
    ask(page, question)
    expect(page.locator(".declined p")).to_have_text(asker.model.ask(question)["declined"])
    page.get_by_role("button", name="Add a link").tap()
    page.get_by_label("For these words").fill("it")
    page.get_by_label("Search the graph").fill("remake")
    page.locator("#candidates").get_by_role("button", name="example.org/remake").tap()
    expect(page.locator(".mention")).to_contain_text("“it”")
    expect(page.locator(".answer")).to_have_text([HOSTILE])
    ask(page, "a " * 900)
    expect(page.get_by_role("alert")).to_contain_text("is longer than")


def test_it_asks_for_the_token(visit, taught):
    with serving(taught, token=TOKEN) as client:
        page = visit(client)
        expect(page.get_by_label("token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        ask(page, DIRECTOR)
        expect(page.locator(".answer")).to_have_text(["North Studio"])


def test_a_relation_is_marked_predicted_and_explained(visit, relater):
    page, text = visit(relater, **PHONE), f"🎬 Reef, or Reef by South Studio {HOSTILE[:12]}"
    page.get_by_label("Text", exact=True).fill(text)
    page.get_by_label("Text", exact=True).evaluate("input => input.setSelectionRange(11, 16)")
    page.get_by_role("button", name="Use selection as head").tap()
    page.get_by_label("Tail", exact=True).fill("south studio")
    with page.expect_request("**/explain") as sent:
        page.get_by_role("button", name="Predict").tap()
    spans = [[11, 15], [19, 31]]
    assert sent.value.post_data_json["spans"] == spans
    expected = relater.model.predict(text, spans=spans)
    expect(page.locator(".bars li").first).to_have_text(
        re.compile(f"{expected['label']}.*{expected['probability']:.0%}")
    )
    expect(page.locator(".explanation .text")).to_have_text(text)
    expect(page.locator(".explanation .marked b")).to_have_text(["Reef", "South Studio"])
    page.get_by_role("button", name="South Studio").tap()
    page.get_by_label("Search the graph").fill("onerror")
    page.locator("#candidates").get_by_role("button", name="example.org/odd").tap()
    expect(page.locator(".explanation h3 mark").last).to_have_text(HOSTILE)


@pytest.mark.parametrize(
    ("task", "typed", "fields", "shown"),
    [
        (
            "classify",
            {"Text": "Reef", "Second text": "Varn", "weight": "2"},
            {"text_pair": "Varn", "weight": 2},
            "label",
        ),
        ("qa", {"Text": "Reef is from Varn.", "Question": "Where?"}, {"question": "Where?"}, "answer"),
        ("tag", {"Text": "Varn " * 200}, {}, "spans"),
    ],
)
def test_each_task_has_its_own_fields(visit, tuned, task, typed, fields, shown):
    with serving(tuned[task]) as client:
        page, expected = visit(client), client.model.predict(typed["Text"], **fields)[shown]
        for label, text in typed.items():
            page.get_by_label(label, exact=True).fill(text)
        page.get_by_role("button", name="Predict").click()
        if task == "tag":
            expected = ", ".join(f"{span['text']}: {span['type']}" for span in expected) or "None"
            expect(page.locator(".declined")).to_contain_text("Explain a part of it")
        else:
            expect(page.locator(".mention b")).to_have_text(["Reef", "Varn"])
        expect(page.locator(".prediction h2")).to_have_text(expected)
