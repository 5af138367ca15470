"""Headless Chromium, driven through the DevTools protocol on a pipe."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess
import time

PATIENCE_SECONDS = 60

FLAGS = [
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    # Nothing but the server under test can be reached.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Its sandbox does not start for root, or in most containers.
    "--no-sandbox",
]


class Browser:
    def __init__(self, program, profile):
        # Chromium reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self.process = subprocess.Popen(
            [*shell, program, *FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # It would look for the desktop's services.
            env=os.environ
            | {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ["SYSTEM", "SESSION"]},
            start_new_session=True,
        )
        self.ids = itertools.count(1)
        self.unread = b""
        self.events = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def call(self, method, session=None, **params):
        command = {"id": next(self.ids), "method": method, "params": params}
        command |= {"sessionId": session} if session else {}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != command["id"]:
            self.events.append(message)
        assert "error" not in message, f"{method}: {message['error']}"
        return message["result"]

    def receive(self):
        while b"\0" not in self.unread:
            ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
            more = os.read(self.process.stdout.fileno(), 1 << 20) if ready else b""
            assert more, "Chromium does not answer"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)


class Tab:
    """A tab, used with the mouse and the keyboard as a person would.

    It has storage of its own, unless it is given the `context` of another tab.
    """

    def __init__(self, browser, context=None):
        self.browser = browser
        self.context = context or browser.call("Target.createBrowserContext")
        target = browser.call("Target.createTarget", url="about:blank", **self.context)
        self.session = browser.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.set_screen(1100, 760)

    def close(self):
        self.browser.call("Target.disposeBrowserContext", **self.context)
        self.browser.events.clear()

    def call(self, method, **params):
        return self.browser.call(method, self.session, **params)

    def events(self, method):
        self.evaluate("0")  # which reads all that came before
        wanted = (self.session, method)
        mine = [e for e in self.browser.events if (e.get("sessionId"), e["method"]) == wanted]
        return [event["params"] for event in mine]

    def requests(self):
        return [event["request"] for event in self.events("Network.requestWillBeSent")]

    def faults(self):
        """Uncaught exceptions, and whatever the page's security policy has blocked."""
        entries = [event["entry"] for event in self.events("Log.entryAdded")]
        blocked = [entry for entry in entries if entry["source"] == "security"]
        return self.events("Runtime.exceptionThrown") + blocked

    def set_screen(self, width, height, phone=False, dark=False, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.call("Emulation.setDeviceMetricsOverride", mobile=phone, **size)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.wait("document.readyState === 'complete'")

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer["result"]["description"]
        return answer["result"].get("value")

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.evaluate(condition):
            assert time.monotonic() < deadline, f"never {condition}; faults: {self.faults()}"
            time.sleep(0.02)

    def each(self, selector, expression="node.textContent"):
        """The value of the expression for each node that matches."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map((node) => {expression})")

    def wait_for(self, selector, condition="node.checkVisibility()"):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        self.wait(f"{nodes}.some((node) => {condition})")

    def point_at(self, selector):
        """Moves the mouse to the last visible match."""
        self.wait_for(selector)
        box = self.evaluate(
            f"""{{
              const nodes = [...document.querySelectorAll({json.dumps(selector)})];
              const node = nodes.findLast((node) => node.checkVisibility());
              node.scrollIntoView({{block: "nearest"}});
              node.getClientRects()[0].toJSON();
            }}"""
        )
        middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **middle)
        return middle

    def click(self, selector):
        place = self.point_at(selector)
        for kind in ["mousePressed", "mouseReleased"]:
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def fill(self, selector, text):
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self.call("Input.insertText", text=str(text))

    def choose_files(self, selector, paths):
        node = self.call("Runtime.evaluate", expression=f"document.querySelector({selector!r})")
        files = [str(path) for path in paths]
        self.call("DOM.setFileInputFiles", files=files, objectId=node["result"]["objectId"])

    def press(self, key, shift=False):
        code = {"Enter": 13, "Escape": 27}[key]
        event = {"key": key, "windowsVirtualKeyCode": code, "modifiers": 8 if shift else 0}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def screenshot(self):
        """The bytes of a PNG file."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
