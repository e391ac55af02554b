"""Real process groups over gloo, on the CPU and on a stand-in for a GPU."""

import sys

import pytest

from support.lab import eventually
from support.manual import ROOT

pytestmark = pytest.mark.framework

LAUNCHER = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
JOB = """
    import itertools, torch
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    run, model = caboose.init("r"), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for step in itertools.count():
        loss = model(torch.ones(4)).sum()
        if run.rank == 2:
            time.sleep(1000 if os.path.exists("stop") else 0.2)
        loss.backward()
        if run.rank == 0:
            run.log({"x": loss}, step)
"""


def test_the_straggler_and_then_the_stuck_rank_are_named_though_only_the_first_logs(lab):
    daemon, script = lab.serve(), lab.script(JOB)
    lab.spawn([sys.executable, *LAUNCHER, "--nproc-per-node=3", script], {"GLOO_SOCKET_IFNAME": "lo"})
    line = (
        f"{script}:{1 + next(n for n, each in enumerate(script.read_text().splitlines()) if 'stop' in each)}"
    )

    def first(kind):
        findings = daemon.get("/api/v1/diagnosis", run="r")["findings"]
        return (
            findings
            and findings[0]["kind"] == kind
            and (findings[0]["rank"], findings[0]["evidence"]["line"])
        )

    assert eventually(lambda: first("straggler"), 180) == (2, line)
    (lab.root / "stop").touch()
    assert eventually(lambda: first("stuck")) == (2, line)


def on_the_stand_in(lab, ranks, habit, seconds):
    """The findings about a benchmark's job. The tests beside this one can take its cores and disk."""
    daemon = lab.serve()
    job = [sys.executable, *LAUNCHER, f"--nproc-per-node={ranks}", ROOT / "benchmarks/diagnosis_jobs.py"]
    env = {"GLOO_SOCKET_IFNAME": "lo", "DIAGNOSIS_DEVICE": "stand-in"}
    lab.spawn([*job, "plain", habit, 0, seconds], env).wait(300)
    eventually(lambda: all(each["state"] in ("finished", "killed") for each in daemon.run("job")["ranks"]))
    answer = daemon.get("/api/v1/diagnosis", run="job")
    assert answer["time_split"]
    others = ("cpu_contention", "disk_filling")
    return [(each["kind"], each["rank"]) for each in answer["findings"] if each["kind"] not in others]


def test_the_rank_at_the_end_of_a_chain_of_process_groups_is_named_after_the_watchdogs_abort(lab):
    assert on_the_stand_in(lab, 3, "hang in a subgroup", 5) == [("stuck", 2), ("killed", None)]


def test_the_only_rank_that_reads_its_loss_from_a_gpu_is_no_straggler(lab):
    assert on_the_stand_in(lab, 2, "only rank 0 reads its loss", 22) == []
