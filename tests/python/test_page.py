"""The web page, in headless Chromium against the real server."""

import json
import math
import os
import shutil

import pytest
from browser import Browser, Tab
from http_server import Server, wait_for
from scripted_model import write_scripted_model
from tiny_media import data_uri

ANSWER = ".turn:last-child .content"
TOKENS = ".turn:last-child .content .token"
FIGURES = ".turn:last-child .figures"
ENTRY = "#conversation-list li"
TITLES = f"{ENTRY} .open span"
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
        self.wait_for("[name=top_k]", "node.placeholder")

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

    def pick(self, model):
        self.evaluate(f"document.getElementById('model').value = {json.dumps(model)}")
        self.evaluate("document.getElementById('model').dispatchEvent(new Event('change'))")

    def wait_until_shown(self, selector, texts):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        shown = f"JSON.stringify({nodes}.map((node) => node.textContent))"
        self.wait(f"{shown} === JSON.stringify({json.dumps(texts)})")

    def delete(self, number):
        self.point_at(f"{ENTRY}:nth-child({number})")
        self.click(f"{ENTRY}:nth-child({number}) .delete")
        self.click(".delete.armed")

    def before_its_script(self, source):
        return self.call("Page.addScriptToEvaluateOnNewDocument", source=source)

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
    server = serve("-m", small_gguf, "--ignore-eos", "--context-shift", "--seed", 1)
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


def test_the_servers_warnings_are_shown(page, serve, scripted):
    page.visit(serve("-m", scripted("Hello")))
    page.set(more='{"temprature": 1}')
    assert page.ask("Hi") == "Hello" and "temprature" in page.text("#notice")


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


@pytest.fixture(scope="module")
def two_models(lockstep, tmp_path_factory):
    """Each model answers with its own name."""
    folder = tmp_path_factory.mktemp("page")
    for name in ("alpha", "beta"):
        write_scripted_model(folder / name, [name.title()])
    flags = ["--models-dir", folder, "--default-model", "alpha", "-c", 2048, "-t", 1]
    with Server(lockstep.path, *flags) as server:
        yield server


def test_conversations_keep_their_turns_and_their_model(page, two_models):
    page.visit(two_models)
    assert page.each("#model option") == ["alpha", "beta"]
    assert page.ask(MARKUP) == "Alpha"
    page.click("#new-chat")
    page.wait_until_shown(".question", [])
    page.ask("Second")
    page.pick("beta")
    assert page.ask("Again") == "Beta"
    assert page.each(".figures .model") == ["alpha"]

    page.visit(two_models)
    page.wait_until_shown(TITLES, ["Second", MARKUP[:80]])
    assert page.each(".question") == ["Second", "Again"]
    assert page.each("#model", "node.value") == ["beta"]
    page.click(f"{ENTRY}:nth-child(2) .open")
    page.wait_until_shown(".question", [MARKUP])
    assert page.ask("More") == "Alpha" and len(page.last_request()["messages"]) == 3
    page.wait_until_shown(TITLES, [MARKUP[:80], "Second"])
    assert page.each("nav :is(img, script)") == []

    page.delete(2)
    page.wait_until_shown(TITLES, [MARKUP[:80]])
    page.delete(1)
    page.wait_until_shown(f"{TITLES}, .question", [])
    page.visit(two_models)
    assert page.each(f"{TITLES}, .question") == []


def test_a_save_between_the_two_clicks_does_not_undo_the_first(page, two_models):
    page.visit(two_models)
    page.ask("One")
    page.fill("#prompt", "Two")
    page.click(f"{ENTRY} .delete")
    page.evaluate("document.getElementById('composer').requestSubmit()")
    page.answer()
    assert page.each(".question") == ["One", "Two"]
    assert page.each(".delete.armed", "node === document.activeElement") == [True]
    page.click(".delete.armed")
    page.wait_until_shown(f"{TITLES}, .question", [])


def test_two_tabs_follow_each_other_and_lose_nothing(page, two_models):
    page.visit(two_models)
    page.ask("One")
    other = Page(page.browser, page.context)
    other.visit(two_models)
    other.click(".open")
    other.wait_until_shown(".question", ["One"])
    page.ask("Two")
    other.wait_until_shown(f".question, {ANSWER} p", ["One", "Two", "Alpha"])

    # A tab that the browser has put to sleep hears nothing, and then goes on from an older state.
    other.before_its_script("delete BroadcastChannel.prototype.onmessage")
    other.visit(two_models)
    page.ask("Mine")
    other.ask("Yours")
    page.wait_until_shown(TITLES, ["One", "One"])
    assert page.each(".question") == ["One", "Two", "Mine"]
    # The list may still be of the save before the answer, whose record is about to be replaced.
    page.visit(two_models)
    assert page.each(".question") == ["One", "Two", "Mine"]
    page.click(f"{ENTRY}:nth-child(1) .open")
    page.wait_until_shown(".question", ["One", "Two", "Yours"])
    assert other.faults() == []


def test_what_earlier_pages_stored_still_opens(page, two_models, fixtures):
    def stored(name):
        return (fixtures / "page" / name).read_text()

    page.visit(two_models)
    page.evaluate(
        f"""for (const [area, items] of Object.entries({stored("release-0.1.0.json")})) {{
          for (const [key, value] of Object.entries(items)) {{
            window[area].setItem(key, JSON.stringify(value));
          }}
        }}
        new Promise((resolve) => {{
          indexedDB.open("lockstep").onsuccess = ({{ target: {{ result: database }} }}) => {{
            const {{ summary, turns }} = {stored("database-1.json")};
            const transaction = database.transaction(["summaries", "turns"], "readwrite");
            transaction.objectStore("summaries").add(summary);
            transaction.objectStore("turns").add(turns, summary.key);
            transaction.oncomplete = () => resolve(database.close());
          }};
        }})"""
    )
    for _ in range(2):
        page.visit(two_models)
        assert page.each(TITLES) == ["From the release", "From the database"]
        assert page.each(".turn img", "node.alt") == ["dot.png"]
        assert page.text(ANSWER) == "Hello there" and "seed 7" in page.text(FIGURES)
        assert page.each("[name=system]", "node.value") == ["Be brief."]
    page.click(f"{ENTRY}:nth-child(2) .open")
    page.wait_for("#notice", "node.textContent.includes('no longer offers gone')")
    page.ask("And?")
    sent = [message["content"] for message in page.last_request()["messages"]]
    assert sent[1:] == ["a.txt:\n```\nkite\n```\n\nFrom the database", "Hello there", "And?"]


def test_a_full_or_disabled_storage_loses_nothing_silently(page, two_models):
    def warns_before_closing():
        return not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    # Chromium remembers how much room there was, so the quota must be set before the first write.
    quota = {"origin": two_models.url}
    page.server = two_models
    page.open(two_models.url + "/health")
    page.call("Storage.overrideQuotaForOrigin", **quota, quotaSize=1)
    page.visit(two_models)
    page.ask("Kept")
    page.wait_for("#storage-notice", "node.textContent.includes('storage is full')")
    page.click("#new-chat")
    page.wait_until_shown(f"{ENTRY} small, .question", ["not saved"])
    assert warns_before_closing()
    page.click(".open")
    page.wait_until_shown(".question", ["Kept"])
    page.call("Storage.overrideQuotaForOrigin", **quota)
    page.ask("Saved")
    page.wait_until_shown(f"#storage-notice, {ENTRY} small", [""])
    assert not warns_before_closing()

    blocked = page.before_its_script(
        """for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
          const get = () => { throw new DOMException("", "SecurityError") };
          Object.defineProperty(window, name, { get });
        }"""
    )
    page.visit(two_models)
    assert "turned off" in page.text("#storage-notice")
    assert page.ask("Works") == "Alpha"
    page.wait_until_shown(f"{ENTRY} small", ["not saved"])
    page.delete(1)
    page.wait_until_shown(TITLES, [])
    page.call("Page.removeScriptToEvaluateOnNewDocument", **blocked)
    page.visit(two_models)
    assert page.each(".question") == ["Kept", "Saved"]


def test_text_files_are_attached_and_exported(page, two_models, tmp_path):
    text = f"\u00e9\U0001fa81 ```\n\n{MARKUP}<|im_end|>\n"
    windows = "\ufeff" + text.replace("\n", "\r\n")
    readable = {"a.txt": text.encode(), "b.ts": windows.encode(), "c": windows.encode("utf-16-le")}
    readable |= {"<i>.svg": windows.encode("utf-16-be"), "e.csv": text.replace("\n", "\r").encode()}
    refused = {
        "zeros.txt": (b"a\0b", "not plain text"),
        "latin.txt": ("caf\u00e9".encode("latin-1"), "UTF-8"),
        "wide.txt": (windows.encode("utf-32-le"), "UTF-8"),
        "paper.pdf": (b"%PDF-1.4\n", "not plain text"),
        "empty.txt": (b"\xef\xbb\xbf\r\n", "empty"),
        "cat.png": (b"", "does not read"),
        "large.txt": (b"a" * (4 * 2**20 + 1), "4 MiB"),
    }
    files = readable | {name: content for name, (content, _) in refused.items()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    page.visit(two_models)
    page.set(system="Be brief.")
    page.choose_files("#picker", [tmp_path / name for name in files])
    page.wait_for("#notice", "node.textContent.includes('large.txt')")
    for line, (name, (_, reason)) in zip(
        page.text("#notice").split("\n"), refused.items(), strict=True
    ):
        assert name in line and reason in line

    assert page.ask("../Sum up") == "Alpha"
    quoted = "".join(f"{name}:\n````\n{text}````\n\n" for name in readable) + "../Sum up"
    messages = page.last_request()["messages"]
    assert messages[1] == {"role": "user", "content": quoted}
    assert page.each(".turn .attachment pre") == [text] * len(readable)
    assert page.each("main :is(img, script, i)") == []

    folder = tmp_path / "downloads"
    page.browser.call(
        "Browser.setDownloadBehavior", behavior="allow", downloadPath=str(folder), **page.context
    )

    def exported(kind):
        page.click(f"#export [value={kind}]")
        path = folder / f"Sum-up.{kind}"
        return wait_for(lambda: path.exists() and path.read_text())

    answer = {"role": "assistant", "content": "Alpha"}
    assert json.loads(exported("json")) == {"model": "alpha", "messages": [*messages, answer]}
    parts = ["## System", "Be brief.", "## User", quoted, "## Assistant (alpha)", "Alpha\n"]
    assert exported("md") == "\n\n".join(parts)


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
        page.choose_files("#picker", [fixtures / "media" / name for name in names])

    page.visit(media_server)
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
        "#toggle-conversations",
        "#toggle-settings",
    ]:
        page.click(control)
        assert page.evaluate("[innerWidth, document.documentElement.scrollHeight]") == [320, 568]
        overflow = page.each(
            "html, footer, #scroller, #settings, nav", "node.scrollWidth - node.clientWidth"
        )
        assert overflow == [0] * 5

    grounds = []
    for dark in [False, True]:
        page.set_screen(320, 568, phone=True, dark=dark)
        colours = "[getComputedStyle(node).color, getComputedStyle(node).backgroundColor]"
        pairs = page.each("body, .question, #send, .legend .token", colours)
        assert min(map(contrast, pairs)) >= 4.5
        grounds.append(contrast([pairs[0][1], "rgb(0, 0, 0)"]))
    assert grounds[0] > 15 and grounds[1] < 1.5
