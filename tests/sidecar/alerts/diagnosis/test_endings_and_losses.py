import signal

import pytest

from support.lab import eventually

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return shared_lab.serve()


def findings(daemon, run):
    return daemon.get("/api/v1/diagnosis", run=run)["findings"]


@pytest.mark.parametrize(
    ("kind", "ending", "code"),
    [
        ("crashed", "json.loads('')", 1),
        ("out_of_memory", "bytearray(1 << 60)", 1),
        ("killed", "die()", -signal.SIGKILL),
    ],
)
def test_an_end_is_named_with_the_users_own_line(shared_lab, daemon, kind, ending, code):
    shared_lab.train(f"import json; caboose.init({kind!r}).log({{'x': 1}}, 7)\n{ending}", code=code)
    daemon.await_state(kind, "killed" if code < 0 else "failed")
    (found,) = findings(daemon, kind)
    assert (found["kind"], found["step"]) == (kind, 7)
    assert code < 0 or found["evidence"]["line"].endswith(".py:7")


def test_the_rank_that_was_killed_is_blamed_for_the_errors_of_the_others(shared_lab, daemon):
    start = "caboose.init('two', rank={}, world_size=2).log({{'x': 1}}, 1)\n"
    shared_lab.train(
        start.format(0) + "raise RuntimeError('Connection closed by peer [127.0.0.1]:1')", code=1
    )
    shared_lab.train(start.format(1) + "die()", code=-signal.SIGKILL)
    eventually(lambda: daemon.run("two")["ranks"][-1]["state"] == "killed")
    assert [(each["kind"], each["rank"]) for each in findings(daemon, "two")] == [("killed", 1)]


def test_a_new_attempt_leaves_the_findings_of_the_last_behind(shared_lab, daemon):
    shared_lab.train("caboose.init('again').log({'loss': float('nan')}, 1); 1 / 0", code=1)
    assert [each["kind"] for each in findings(daemon, "again")] == ["crashed", "non_finite"]
    shared_lab.train("caboose.init('again', resume_step=0).log({'loss': 1}, 1)")
    assert findings(daemon, "again") == []
    assert "cannot judge the speed" in shared_lab.cli("why").output
