"""The web page, in headless Chromium against the real server."""

import json
import math
import os
import shutil

import pytest
from browser import Browser, Tab
from tiny_media import data_uri

ANSWER = ".turn:last-child .content"
TOKENS = ".turn:last-child .content .token"
FIGURES = ".turn:last-child .figures"
MARKUP = "<img src=x onerror=document.title=1><script>document.title=1</script> &amp; [a](/health)"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium-headless-shell")
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Chromium is not installed; run scripts/packages.sh browser")
    with Browser(program, tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


class Page(Tab):
    def visit(self, server):
        self.server = server
        self.open(server.url + "/")
        self.wait_for("#model", "node.textContent")

    def set(self, **fields):
        self.click("#toggle-settings")
        for name, value in fields.items():
            self.fill(f"[name={name}]", value)
        self.click("#toggle-settings")

    def send(self, text):
        self.fill("#prompt", text)
        self.click("#send")

    def ask(self, text):
        self.send(text)
        return self.answer()

    def answer(self):
        self.wait_for(".turn:last-child[aria-busy=false]")
        return self.text(ANSWER)

    def text(self, selector):
        (text,) = self.each(selector)
        return text

    def view(self, name):
        self.click(f"label:has([value={name}])")

    def last_request(self):
        return json.loads([r for r in self.requests() if r["method"] == "POST"][-1]["postData"])


@pytest.fixture
def page(browser):
    page = Page(browser)
    yield page
    assert page.faults() == []
    assert all(r["url"].startswith((page.server.url, "data:")) for r in page.requests())
    page.close()


def test_a_conversation_is_sent_whole_and_outlives_a_reload(page, serve, scripted):
    page.visit(serve("-m", scripted("Hello", " there"), "--alias", "greeter"))
    assert page.text("#model") == "greeter"
    page.fill("#prompt", "One")
    page.press("Enter", shift=True)
    page.call("Input.insertText", text="more")
    page.press("Enter")
    assert page.answer() == "Hello there"
    assert "tokens/s" in page.text(FIGURES) and "3 tokens" in page.text(FIGURES)

    page.set(system="Be brief.")
    page.visit(page.server)
    page.ask("Tow")
    page.click(".edit")
    assert page.each("#prompt", "node.value") == ["Tow"]
    page.ask("Two")
    assert [(m["role"], m["content"]) for m in page.last_request()["messages"]] == [
        ("system", "Be brief."),
        ("user", "One\nmore"),
        ("assistant", "Hello there"),
        ("user", "Two"),
    ]
    page.click("#new-chat")
    page.visit(page.server)
    assert page.each(".turn") == []


def test_text_stays_text_and_markdown_is_laid_out(page, serve, scripted):
    script = [
        f"# Title\n{MARKUP} 2*3*4\n\n",
        "1. **bold** `<b>`\n   - *inner*\n\n2. two\n\n> quote\n\n",
        f"| a | b |\n|---|---|\n| {MARKUP} | x\\|y |\n\n",
        f"```<i>\n  {MARKUP}\n\n* code\n```\n",
        ">" * 5000,
    ]
    page.visit(serve("-m", scripted(*script), "--alias", MARKUP))
    page.ask(MARKUP)
    assert page.text(".question") == page.text("#model") == MARKUP
    shown = {
        "h3": ["Title"],
        "h3 + p": [f"{MARKUP} 2*3*4"],
        "ol > li > p": ["bold <b>", "two"],
        ":is(strong, code, ol ul em)": ["bold", "<b>", "inner"],
        "ol + blockquote": ["quote"],
        "td": [MARKUP, "x|y"],
        "pre": [f"  {MARKUP}\n\n* code"],
    }
    assert {selector: page.each(f"{ANSWER} {selector}") for selector in shown} == shown
    page.browser.call(
        "Browser.grantPermissions",
        permissions=["clipboardReadWrite", "clipboardSanitizedWrite"],
        **page.context,
    )
    for button, text in [(".listing .copy", shown["pre"][0]), (".actions .copy", "".join(script))]:
        page.click(button)
        page.wait(f"navigator.clipboard.readText().then((text) => text === {json.dumps(text)})")
    assert page.each("main :is(img, script, a, b, i)") == []
    page.view("probability")
    assert page.each(TOKENS)[: len(script)] == script
    page.point_at(f"{TOKENS}:first-child")
    assert json.loads(page.text(".picked code")) == script[0]
    assert page.each("body :is(img, a, b, i)") == [] and page.evaluate("document.title") != "1"


def test_reasoning_is_folded_and_split_characters_are_whole(page, serve, scripted, tmp_path):
    template = tmp_path / "thinking.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}<think>"
    )
    model = scripted("Let me", " see", "</think>", b"\xf0\x9f", b"\xaa\x81", " kite")
    page.visit(serve("-m", model, "--chat-template-file", template))
    assert page.ask("Hi") == "🪁 kite"
    assert page.each(".reasoning", "node.innerText") == ["Reasoning (3 tokens)"]
    page.click("summary")
    page.wait_for(".reasoning > div", "node.innerText === 'Let me see'")
    page.view("drafts")
    assert page.each(".reasoning .token")[:2] == ["Let me", " see"]
    assert page.each(TOKENS)[:2] == ["🪁", " kite"]


def test_settings_give_the_servers_own_answer_and_its_probabilities(page, serve, small_gguf):
    server = serve("-m", small_gguf, "--top-k", 77)
    page.visit(server)
    assert page.each("[name=top_k], [name=top_p]", "node.placeholder") == ["77", "0.95"]
    settings = {"seed": 7, "temperature": 1.5, "min_p": 0, "n_predict": 24}
    page.set(**settings, more='{"logit_bias": [[" the", -5]]}')
    page.view("probability")
    first = page.ask("Tell a story.")

    request = settings | {"logit_bias": [[" the", -5]], "logprobs": True, "top_logprobs": 5}
    messages = [{"role": "user", "content": "Tell a story."}]
    (choice,) = server.post("/v1/chat/completions", messages=messages, **request)["choices"]
    assert first == choice["message"]["content"]
    chances = [math.exp(entry["logprob"]) for entry in choice["logprobs"]["content"]]
    steps = [f"p{sum(chance >= least for least in [0.05, 0.2, 0.5, 0.9])}" for chance in chances]
    assert page.each(TOKENS, "node.classList[1]") == steps
    colours = page.each(TOKENS, "getComputedStyle(node).backgroundColor")
    assert len(set(colours)) == len(set(steps)) > 2
    page.point_at(TOKENS)
    assert page.text(".picked").endswith(f"{100 * chances[-1]:.1f}%")
    assert len(page.each(".candidate")) >= 5

    page.click(".regenerate")
    assert page.answer() != first and "seed 7, choice 1" in page.text(FIGURES)
    assert page.last_request()["messages"] == messages


def test_an_answer_streams_with_its_speed_until_it_is_stopped(page, serve, small_gguf):
    server = serve("-m", small_gguf, "--ignore-eos", "--context-shift")
    page.visit(server)
    for stop in [lambda: page.click("#stop"), lambda: page.press("Escape")]:
        page.send("Tell a story.")
        page.wait_for(".turn[aria-busy=true] .speed", "parseFloat(node.textContent) > 0")
        page.wait_for(ANSWER, "node.textContent.length > 10")
        stop()
        assert len(page.answer()) > 10 and "stopped" in page.text(FIGURES)
        server.wait_until(running=0)
    assert len(page.last_request()["messages"][1]["content"]) > 10


def test_it_follows_the_answer_unless_the_reader_scrolls_up(page, serve, scripted):
    page.visit(serve("-m", scripted("line\n" * 100)))
    page.ask("Hi")
    page.set_screen(1100, 500)
    page.wait_for("#scroller", "node.scrollHeight - node.scrollTop - node.clientHeight < 2")
    page.call("Input.dispatchMouseEvent", type="mouseWheel", x=500, y=200, deltaX=0, deltaY=-9999)
    page.wait_for("#scroller", "node.scrollTop === 0")
    page.view("probability")
    assert page.each("#scroller", "node.scrollTop") == [0]


def test_drafted_tokens_are_those_that_the_draft_had_right(page, serve, scripted):
    model = scripted(*"ABCDEFGHIJKL")
    page.visit(serve("-m", model, "--draft", "history", "--draft-min", 1, "--shared-history", 0))
    page.set(more='{"prediction": "ABCDEFxHIJKL"}')
    page.view("drafts")
    page.ask("?")
    drafted = "".join(page.each(f"{TOKENS}.drafted"))
    assert "BCD" in drafted and "A" not in drafted and "G" not in drafted
    assert f"{len(drafted)} drafted" in page.text(FIGURES)
    assert len(set(page.each(TOKENS, "getComputedStyle(node).backgroundColor"))) == 2


def test_the_schema_holds_the_answer_and_mistakes_are_shown(page, serve, tiny):
    page.visit(serve("-m", tiny, "-c", 256))
    page.set(json_schema='{"type": "obj')
    page.send("Kept")
    assert page.evaluate("document.activeElement.name") == "json_schema"
    assert page.each(".turn") == [] and page.each("#prompt", "node.value") == ["Kept"]

    # JavaScript's own JSON would swap these keys and round the number.
    properties = {"2": {"const": 2**53 + 1}, "1": {"const": "*a*"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["2", "1"],
        "additionalProperties": False,
    }
    page.fill("[name=json_schema]", json.dumps(schema))
    page.ask("x" * 400)
    assert "256" in page.text(".turn .error")
    page.ask("Fill it in.")
    assert list(json.loads(page.text(f"{ANSWER} pre")).items()) == [("2", 2**53 + 1), ("1", "*a*")]
    assert len(page.last_request()["messages"]) == 1


def test_it_asks_for_the_key_and_says_when_the_server_has_gone(page, serve, scripted):
    page.server = serve("-m", scripted("Yes"), "--api-key", "sesame", "--api-prefix", "/llm")
    page.open(page.server.url + "/llm")
    page.wait_for("#notice", "node.textContent.includes('API key')")
    page.call("Input.insertText", text="sesame")
    assert page.ask("Open?") == "Yes"
    assert page.text("#notice") == "" and "sesame" not in page.evaluate(
        "JSON.stringify(localStorage)"
    )
    page.server.stop()
    page.ask("Still there?")
    assert "cannot be reached" in page.text(".turn:last-child .error")


def contrast(colours):
    """WCAG's ratio for two colours as CSS computes them."""

    def luminance(colour):
        channels = [int(value) / 255 for value in colour[len("rgb(") : -1].split(",")]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def test_images_are_attached_and_stay_in_the_conversation(page, media_server, fixtures):
    def attach(*names):
        node = page.call("Runtime.evaluate", expression="document.getElementById('picker')")
        files = [str(fixtures / "media" / name) for name in names]
        page.call("DOM.setFileInputFiles", files=files, objectId=node["result"]["objectId"])

    page.visit(media_server)
    page.wait_for("#attach")
    attach("blocks.jpg", "blocks.png", "blocks.webp", "tone.wav")
    page.wait_for("#notice", "node.textContent.includes('Cannot attach tone.wav')")
    page.click("[aria-label='Remove blocks.jpg']")
    page.ask("what?")
    first, second, words = page.last_request()["messages"][0]["content"]
    assert first["image_url"]["url"] == data_uri((fixtures / "media/blocks.png").read_bytes())
    assert second["image_url"]["url"].startswith("data:image/png;base64,")
    assert words == {"type": "text", "text": "what?"}
    assert page.each(".turn .error") == [""]

    page.visit(media_server)
    page.ask("and?")
    assert page.last_request()["messages"][0]["content"] == [first, second, words]
    assert page.each(".turn img", "node.naturalWidth") == [18, 18]
    assert page.each("#attachments img") == []


def test_it_fits_a_phone_and_is_legible_in_both_schemes(page, serve, scripted):
    wide = "w" * 200
    script = [wide, f"\n```\n{wide}\n```\n", f"|a|b|\n|-|-|\n|{wide}|c|"]
    page.set_screen(320, 568, phone=True)
    page.visit(serve("-m", scripted(*script), "--alias", wide))
    page.fill("#prompt", wide)
    page.press("Enter")
    assert page.each("#prompt", "node.value") == [wide + "\n"]
    page.click("#send")
    page.answer()
    for control in [
        "label:has([value=text])",
        "label:has([value=probability])",
        "#toggle-settings",
    ]:
        page.click(control)
        assert page.evaluate("[innerWidth, document.documentElement.scrollHeight]") == [320, 568]
        overflow = page.each(
            "html, footer, #scroller, #settings", "node.scrollWidth - node.clientWidth"
        )
        assert overflow == [0] * 4

    grounds = []
    for dark in [False, True]:
        page.set_screen(320, 568, phone=True, dark=dark)
        colours = "[getComputedStyle(node).color, getComputedStyle(node).backgroundColor]"
        pairs = page.each("body, .question, #send, .legend .token", colours)
        assert min(map(contrast, pairs)) >= 4.5
        grounds.append(contrast([pairs[0][1], "rgb(0, 0, 0)"]))
    assert grounds[0] > 15 and grounds[1] < 1.5
