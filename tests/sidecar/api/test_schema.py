"""Whatever is asked, the API answers as its schema says, and never with a 500.

`FUZZ_EXAMPLES` and `FUZZ_SEED` make a longer or another search. A long one soon turns to wrong requests,
unless `FUZZ_MODE=positive` keeps it to those that the schema allows.
"""

import contextlib
import json
import os
import socket
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from support import fake_nvml
from support.lab import PATIENCE, eventually, strict_json

RUNS = ["ranks", "resumed", 'odd "损失"/a b']
SCALARS = ["loss", "extremes", "hardware/ram/used_gib"]
TEXTS = ["sample", "table"]
TRAINER = f"""
    import numpy
    def fill(run):
        for step in range(300):
            run.log({{'loss': 1 / (step + 1)}}, step=step)
        extremes = [float('nan'), float('inf'), -float('inf'), 1.7e308, -1.7e308, 5e-324]
        for step, value in zip([-2**63, -1, 0, 0, 2**53 + 1, 2**63 - 1], extremes):
            run.log({{'extremes': value}}, step=step, level=caboose.Level.EPOCH)
        run.log_text('sample', '=1,"\\\\0\\\\n</pre>', step=1)
        run.log_table('table', ['a', 'b'], [[float('nan'), None], [2**70, {{'c': [1]}}]], step=2)
        run.log_image('sample', numpy.zeros((2, 2), 'u1'), step=1)
        run.log_histogram('sample', [1, 2], step=1)
        run.log_audio('sample', [0.5], step=1)
        run.progress(3, total=10, epoch=0.5)
        run.log({{'none': None}})
        assert run.flush(60)
        return run

    config = {{'lr': float('inf'), 'deep': {{'list': [1, None]}}}}
    live = [fill(caboose.init('ranks', rank=n, world_size=2, config=config, current=False)) for n in (0, 1)]
    fill(caboose.init('resumed')).close()
    fill(caboose.init('resumed', resume_step=100)).close(state='failed', reason='why')
    fill(caboose.init({RUNS[2]!r})).close()
    tell(); wait()
"""
ROUTES = {
    "runs": {"summary": "extremes"},
    "curves": {"tag": "extremes"},
    "tags": {"run": "ranks"},
    "alerts": {},
    "scalars": {"run": "ranks", "tag": "loss"},
    "text": {"run": "ranks", "tag": "sample"},
    "diagnosis": {"run": "resumed"},
    "line": {"run": "ranks", "tag": "extremes", "smooth": 2, "log_x": 1, "max_points": 5},
    "ranks": {"run": "ranks", "tag": "extremes"},
    "attempts": {"run": "resumed"},
    "console": {"run": "resumed"},
    "histograms": {"run": "ranks", "tag": "sample"},
    "images": {"run": "ranks", "tag": "sample"},
}
# As they stand in a URL.
ODD_TEXTS = [
    *(
        "",
        "%00",
        "ranks%00",
        "%ED%A0%80",
        "%FF%FE",
        "%",
        "%0D%0AX:%20y",
        "..",
        "../runs/ranks",
        "/",
        ".",
        "_hardware",
    ),
    *("_hardware/..", "ranks/rank-1", "%27%22%3B--", "a" * 256, "a/" * 500, "a" * 30_000, quote("损" * 3000)),
]
ODD_NUMBERS = [
    *("-1", "-0", "1.5", "1e999", "-1e999", "1e308", "nan", "inf", "0x10", "1_0", quote("٣"), "9" * 400),
    *("9" * 5000, *(str(n) for n in (2**31, 2**53, 2**63 - 1, 2**63, 2**64, -(2**63), -(2**63) - 1))),
]


def daemon_with_runs(lab, env=None):
    daemon = lab.serve("--destination=jsonl:out.jsonl", env=env)
    lab.start(TRAINER).hear()
    eventually(lambda: set(SCALARS) <= set(daemon.tags("ranks")["scalars"]))
    return daemon


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return daemon_with_runs(shared_lab)


def schemathesis_settings():
    """Real names for most requests, or few would get past the 404."""
    names = {"run": RUNS, "scalar": SCALARS, "text": TEXTS, "rank": [0, 1]}
    lines = [f"dictionaries.{name}.values = {json.dumps(values)}" for name, values in names.items()]

    def draw(parameter, dictionary):
        return f'parameters."query.{parameter}" = {{ dictionary = "{dictionary}", probability = 0.85 }}'

    lines += [draw("run", "run"), draw("latest", "scalar")]
    for route in ("scalars", "line", "ranks", "text", "images", "histograms", "audio"):
        tags = "scalar" if route in ("scalars", "line", "ranks") else "text"
        lines += ["[[operations]]", f'include-path = "/api/v1/{route}"', draw("tag", tags)]
    for route in ("runs", "curves"):  # a schema cannot say which filters, steps and windows make sense
        lines += ["[[operations]]", f'include-path = "/api/v1/{route}"', draw("tag", "scalar")]
        lines += ["checks.positive_data_acceptance.expected-statuses = [200, 404, 422]"]
    return "\n".join(lines)


@pytest.mark.system
def test_generated_requests_get_answers_that_conform_to_the_schema(lab):
    gpus = fake_nvml.install(lab.root / "nvml", gpus=2, faults=[fake_nvml.refuse("power")])
    daemon = daemon_with_runs(lab, gpus)
    (lab.root / "schemathesis.toml").write_text(schemathesis_settings())
    command = [
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{daemon.url}/openapi.json", "--checks=all", "--phases=coverage,fuzzing"),
        *(f"--seed={os.getenv('FUZZ_SEED', 1)}", f"--max-examples={os.getenv('FUZZ_EXAMPLES', 50)}"),
        f"--mode={os.getenv('FUZZ_MODE', 'all')}",
        *(f"--request-timeout={PATIENCE}", "--suppress-health-check=all", "--report-har-path=requests.har"),
    ]

    fuzzer = lab.spawn(command, {"no_proxy": "*"})
    report = fuzzer.stdout.read()

    assert fuzzer.wait() == 0, report + fuzzer.said
    entries = json.loads((lab.root / "requests.har").read_text())["log"]["entries"]
    answers = Counter((urlsplit(each["request"]["url"]).path, each["response"]["status"]) for each in entries)
    print(report, answers)
    answered = {path for path, status in answers if status == 200}
    unguessable = {"/api/v1/image", "/api/v1/sound"}  # they take a hash
    assert daemon.get("/openapi.json")["paths"].keys() - answered == unguessable
    for route in ("tags", "scalars", "text"):
        assert answers[f"/api/v1/{route}", 200] >= 5 and answers[f"/api/v1/{route}", 404], answers


@pytest.mark.parametrize("route", ROUTES)
def test_an_odd_value_of_any_parameter_gets_an_answer_or_a_short_refusal(daemon, route):
    path = f"/api/v1/{route}"
    operation = daemon.get("/openapi.json")["paths"][path]["get"]
    wrong = []
    for name in [each["name"] for each in operation["parameters"]]:
        for value in ODD_TEXTS + ODD_NUMBERS:
            query = "&".join(f"{key}={each}" for key, each in {**ROUTES[route], name: value}.items())
            status, body = daemon.request(f"{path}?{query}")
            if status not in (200, 404, 422) or (status != 200 and len(body) > 2000):
                wrong.append((name, value[:30], status, body[:100]))
            elif status != 200:
                assert strict_json(body)["detail"] and str(status) in operation["responses"]

    assert not wrong
    assert daemon.get(path, **ROUTES[route])


@pytest.mark.parametrize(
    "query",
    ["a" * 50_000, "&".join(f"p{n}=1" for n in range(900)), "%00=1", "%ED%A0%80=1", "=1"],
    ids=["long", "many", "nul", "surrogate", "empty"],
)
def test_unknown_parameters_get_a_short_refusal(daemon, query):
    status, body = daemon.request(f"/api/v1/tags?run=ranks&{query}")

    assert status == 422 and len(body) < 2000
    assert "Extra inputs are not permitted" in strict_json(body)["detail"]


@pytest.mark.parametrize(
    "target",
    [b"/api/v1/tags?run=" + b"a" * (8 << 20), b"/api/v1/tags?run=\0", b"/\xff"],
    ids=["huge", "nul", "not-ascii"],
)
def test_what_is_not_a_request_is_turned_away_and_the_daemon_goes_on(daemon, target):
    address = urlsplit(daemon.url)
    with socket.create_connection((address.hostname, address.port), PATIENCE) as connection:
        with contextlib.suppress(ConnectionError):  # it need not listen to the end
            connection.sendall(b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n" % target)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")

    assert daemon.get("/readyz")
