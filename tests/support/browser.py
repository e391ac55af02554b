"""The system's Chromium and Firefox, kept from all but loopback, and ways to read the page."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from support.lab import PATIENCE, eventually


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "the page's tests need Chromium on the PATH"
    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        # Its sandbox refuses to run as root.
        browser = playwright.chromium.launch(
            executable_path=program, args=offline, chromium_sandbox=os.geteuid() != 0
        )
        with contextlib.closing(browser):
            yield browser


class Firefox:
    """One tab, driven by WebDriver BiDi. Playwright cannot drive the Firefox that Debian has."""

    def __init__(self, socket):
        self._socket, self.faults = socket, []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.tab = {"context": self.call("browsingContext.create", type="tab")["context"]}
        self.call("browsingContext.setViewport", **self.tab, viewport={"width": 1280, "height": 1600})

    def call(self, method, **parameters):
        self._socket.send(json.dumps({"id": 0, "method": method, "params": parameters}))
        while (answer := json.loads(self._socket.recv(PATIENCE)))["type"] == "event":
            self.faults.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def goto(self, url):
        self.call("browsingContext.navigate", **self.tab, url=url, wait="complete")

    def each(self, selector, function="each => each.textContent"):
        """What a function in JavaScript gives for each element."""
        expression = f"JSON.stringify([...document.querySelectorAll({json.dumps(selector)})].map({function}))"
        answer = self.call("script.evaluate", target=self.tab, expression=expression, awaitPromise=False)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def drag(self, selector, pixels=0):
        """To the right, from the middle of an element. With no pixels it is a click."""
        middle = """each => {
          each.scrollIntoView({block: "center"});
          const {x, y, width, height} = each.getBoundingClientRect();
          return [x + width / 2, y + height / 2];
        }"""
        x, y = map(round, eventually(lambda: self.each(selector, middle))[0])
        actions = [
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerMove", "x": x + pixels, "y": y},
            {"type": "pointerUp", "button": 0},
        ]
        self.call(
            "input.performActions", **self.tab, actions=[{"type": "pointer", "id": "", "actions": actions}]
        )


@contextlib.contextmanager
def firefox(lab):
    """It fails if a script does."""
    from websockets.sync.client import connect

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "the page's tests need Firefox on the PATH"
    offline = {
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "network.dns.disabled": True,
        "network.proxy.type": 0,
    }
    profile = Path(tempfile.mkdtemp(prefix="firefox-", dir=lab.root))
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in offline.items())
    (profile / "user.js").write_text("\n".join(lines))
    process = lab.spawn(
        [program, "--headless", "--remote-debugging-port=0", "--no-remote", "--profile", profile],
        {"HOME": profile, "MOZ_CRASHREPORTER_DISABLE": 1},
    )
    server = profile / "WebDriverBiDiServer.json"
    port = json.loads(eventually(lambda: server.exists() and server.read_text()))["ws_port"]
    with connect(
        f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, open_timeout=PATIENCE
    ) as socket:
        tab = Firefox(socket)
        try:
            yield tab
        finally:
            tab.call("browser.close")
    process.wait(PATIENCE)
    assert tab.faults == []


def chart_of(page, tag):
    return page.locator("scalar-chart").filter(has=page.get_by_role("heading", name=tag, exact=True))


def pixels_of(path):
    """The corners of a path's `d`."""
    return [tuple(map(float, each.split())) for each in re.split("[ML]", path)[1:]]


# For a chart's element: its lines' paths, and its axes' labels with their places.
DRAWN = """chart => ({
  paths: [...chart.querySelectorAll(".line")].map(each => each.getAttribute("d")),
  ...Object.fromEntries(["x", "y"].map(axis => [axis, [...chart.querySelectorAll(`text.${axis}`)].map(
    each => [each.textContent, Number(each.getAttribute(axis))])])),
})"""


def number_of(label):
    digits, unit = re.fullmatch(r"(.*?)(K|M| s)?", label).groups()
    return float(digits) * {"K": 1e3, "M": 1e6}.get(unit, 1)


def as_read(drawn):
    """Each line's points, as someone would read them off the labels of two linear axes."""

    def value(axis, pixel):
        (low, start), *_, (high, end) = ((number_of(label), at) for label, at in drawn[axis])
        return low + (pixel - start) / (end - start) * (high - low)

    return [[(value("x", x), value("y", y)) for x, y in pixels_of(path)] for path in drawn["paths"]]
