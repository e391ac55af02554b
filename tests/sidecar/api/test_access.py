import base64
import contextlib
import http.client
import json
import os
import re
import subprocess

import psutil
import pytest

from caboose._shared import places
from support.browser import chromium
from support.hosts import two_hosts
from support.lab import PATIENCE, Api, eventually
from support.system import program

TOKEN = "an-unguessable:token"
PROBES = ["/healthz", "/readyz"]
NOBODY = 65534
TRAINER = """
    run = caboose.init("private")
    run.log({"loss": 1}, step=1)
    assert run.flush(60)
    tell(); wait()
"""


def ask(api, path, **headers):
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"), timeout=PATIENCE)
    with contextlib.closing(connection):
        connection.request(
            "GET", path, headers={name.replace("_", "-"): each for name, each in headers.items()}
        )
        response = connection.getresponse()
        return response.status, response.read().decode()


def curl(url, user=None, *options):
    command = [program("curl"), "--silent", "--noproxy", "*", *options, url]
    return subprocess.run(command, user=user, cwd="/", capture_output=True, text=True, check=True).stdout


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


@pytest.fixture(scope="module")
def guarded(shared_lab):
    (path := shared_lab.root / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    daemon = shared_lab.serve(env={"CABOOSE_HTTP_TOKEN_FILE": path})
    shared_lab.train('caboose.init("private").log({"loss": 1}, step=1)')
    return daemon


def test_every_route_but_the_probes_wants_the_token(guarded):
    schema = json.loads(ask(guarded, "/openapi.json", Authorization=f"Bearer {TOKEN}")[1])
    paths = {
        *schema["paths"],
        "/",
        "/docs",
        "/openapi.json",
        "/metrics",
        "/static/api.js",
        "/healthz/../status",
    }
    assert {path for path in paths if ask(guarded, path)[0] != 401} == set(PROBES)
    assert "CABOOSE_HTTP_TOKEN" in ask(guarded, "/status")[1]


@pytest.mark.parametrize(
    "header",
    [
        "Bearer",
        f"Bearer {TOKEN[:-1]}",
        f"Bearer {TOKEN}x",
        TOKEN,
        "Basic =",
        "Basic a",
        basic(":"),
        "Bearer é",
    ],
)
def test_a_wrong_token_is_refused(guarded, header):
    status, body = ask(guarded, "/status", Authorization=header)
    assert status == 401 and "private" not in body


@pytest.mark.parametrize(
    "header", [f"Bearer {TOKEN}", f"bearer  {TOKEN} ", basic(f"me:{TOKEN}"), basic(f"{TOKEN}:")]
)
def test_the_token_is_taken_as_people_send_it_under_any_host_name(guarded, header):
    status, body = ask(guarded, "/status", Authorization=header, Host="caboose.example")
    assert status == 200 and "private" in body


def test_the_commands_send_the_token_and_name_a_wrong_one(shared_lab, guarded):
    for command in (["status"], ["watch", "private"]):
        assert "private" in shared_lab.cli(*command, env={"CABOOSE_HTTP_TOKEN": f" {TOKEN}\n"}).output
        for token, cause in ((None, "wants its CABOOSE_HTTP_TOKEN"), ("wrong", "not the daemon's")):
            assert cause in shared_lab.cli(*command, env={"CABOOSE_HTTP_TOKEN": token}, code=1).said


@pytest.mark.system
def test_the_page_works_once_the_browser_has_the_token(guarded):
    from playwright.sync_api import expect

    with chromium() as browser:
        page = browser.new_context(http_credentials={"username": "", "password": TOKEN}).new_page()
        page.goto(guarded.url)
        expect(page.get_by_text("private").first).to_be_visible(timeout=PATIENCE * 1000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (" \n", "is empty"), ("one\ntwo", "one line"), ("x" * 5000, "over 4096")],
)
def test_a_daemon_does_not_start_without_the_token_that_it_was_promised(lab, content, cause):
    if content:
        (lab.root / "token").write_text(content)
    assert cause in lab.cli("serve", env={"CABOOSE_HTTP_TOKEN_FILE": "token"}, code=1).said


def test_no_secret_shows_in_an_answer_a_log_a_file_or_a_command_line(lab):
    trainer = lab.start(TRAINER, {"CABOOSE_HTTP_TOKEN": TOKEN, "CABOOSE_INGEST_KEY": f"key-{TOKEN}"})
    trainer.hear("ready")
    daemon = psutil.Process(lab.daemon_info().pid)
    shown = [trainer.said, *(word for each in (daemon, *daemon.children()) for word in each.cmdline())]
    for path in ("/status", "/metrics", "/api/v1/hardware", "/api/v1/runs"):
        status, body = ask(lab.api(), path, Authorization=f"Bearer {TOKEN}")
        assert status == 200
        shown.append(body)
    files = [path for top in (lab.logdir, lab.spool) for path in top.rglob("*") if path.is_file()]
    shown += [path.read_text("latin-1") for path in files]
    assert files and not [text for text in shown if TOKEN in text]
    assert ask(lab.api(), "/status")[0] == 401


def test_a_foreign_host_header_cannot_read_a_daemon_with_no_token(lab):
    daemon = lab.serve()
    for host in ("rebound.example", "rebound.example:6116", "localhost.example", "127.0.0.1.example:80"):
        status, body = ask(daemon, "/status", Host=host)
        assert status == 403 and "Host" in body
        assert ask(daemon, "/healthz", Host=host)[0] == 200
    for host in ("localhost", "LocalHost:9000", "127.0.0.1:9000", "[::1]:9000"):
        assert ask(daemon, "/status", Host=host)[0] == 200


@pytest.mark.system
@pytest.mark.parametrize(("address", "started_by"), [("127.0.0.1:0", "serve"), ("[::1]:0", "a trainer")])
def test_another_user_of_the_host_gets_only_the_probes(lab, address, started_by):
    if started_by == "serve":
        lab.serve("--http", address)
    lab.start(TRAINER, {"CABOOSE_HTTP": address}).hear("ready")
    url = lab.api().url

    assert '"name": "private"' in curl(f"{url}/status")
    for path in ("/status", "/api/v1/runs", "/metrics", "/", "/docs"):
        assert "only its own user and root" in curl(url + path, NOBODY)
    assert "only its own user" in curl(f"{url}/status", NOBODY, "--header", "X-Forwarded-For: 127.0.0.1")
    assert "ok" in curl(f"{url}/healthz", NOBODY)


@pytest.mark.system
def test_the_daemons_tensorboard_refuses_another_user_and_opens_no_other_port(lab):
    daemon = lab.serve("--tensorboard")
    url = eventually(lambda: daemon.get("/status")["daemon"]["tensorboard"])
    assert str(lab.logdir) in curl(f"{url}data/logdir")
    assert "only its own user and root" in curl(f"{url}data/logdir", NOBODY)
    sockets = [
        each
        for child in psutil.Process(daemon.process.pid).children(True)
        for each in child.net_connections()
    ]
    assert [f"http://127.0.0.1:{each.laddr.port}/" for each in sockets if each.status == "LISTEN"] == [url]


def test_the_daemons_tensorboard_wants_the_token(lab):
    (lab.root / "token").write_text(TOKEN)
    daemon = lab.serve("--tensorboard", env={"CABOOSE_HTTP_TOKEN_FILE": "token"})
    tensorboard = Api(eventually(lambda: re.search(r"TensorBoard at (\S+)/\n", daemon.process.said))[1])
    assert ask(tensorboard, "/data/logdir")[0] == 401
    assert ask(tensorboard, "/data/logdir", Authorization=basic(f":{TOKEN}"))[0] == 200


def test_the_daemons_files_are_private_even_in_a_directory_that_others_can_read(lab):
    (cache := lab.root / "cache").mkdir(0o755)
    lab.serve(umask=0).get("/status")
    files = [
        *cache.glob("*.sqlite*"),
        *(places.daemon_file(str(lab.logdir), end) for end in ("sock", "json")),
    ]
    assert len(files) > 2 and {os.stat(path).st_mode & 0o777 for path in files} == {0o600}


@pytest.mark.system
def test_other_hosts_get_only_the_probes_unless_there_is_a_token(lab):
    here, there = two_hosts(lab)
    url = f"http://{here.ip}:6116"
    here.serve("--http", "0.0.0.0:6116")
    for options in ([], ["--header", "Host: localhost"], ["--header", "X-Forwarded-For: 127.0.0.1"]):
        status, body = there.api(url, *options).request("/status")
        assert status == 403 and "other hosts" in body
    assert [there.api(url).request(path)[0] for path in PROBES] == [200, 200]
    assert "No runs yet" in here.cli("status").output
    here.cli("stop")

    token = {"CABOOSE_HTTP_TOKEN": TOKEN}
    here.serve("--http", "0.0.0.0:6116", env=token)
    assert eventually(lambda: there.api(url).request("/status")[0] == 401)
    assert "No runs yet" in there.cli("status", "--http", "node-a:6116", env=token).output
