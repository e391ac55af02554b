"""Runs the training scripts in `jobs/`. Imports are slow, so one process plays many scenarios."""

import json
import socket
import sys
from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
REDACTED_SETTINGS = {"hub_token": "<redacted>", "max_tokens": 5, "tokenizer": "t5"}
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "MOSAICML_PLATFORM": "false",
    "KERAS_BACKEND": "torch",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def complaints(process):
    """Caboose's warnings, but for the line that says where a run's earlier results now are."""
    return [line for line in process.warnings if " starts over, " not in line]


class Jobs:
    """One framework's script beside a daemon. `facts` holds what its scenarios saw for themselves."""

    def __init__(self, lab, framework):
        self.lab = lab
        self.api = lab.serve()
        self._script = JOBS / f"{framework}_job.py"

    def start(self, *scenarios, env=None):
        homes = {"KERAS_HOME": self.lab.root / "keras", "HF_HOME": self.lab.root / "hub"}
        command = [sys.executable, self._script, *scenarios]
        return self.lab.spawn(command, {**OFFLINE, **homes, **(env or {})})

    def play(self, *scenarios, env=None):
        return self.start(*scenarios, env=env).finish()

    def play_until_crash(self, *scenarios):
        """The last scenario ends the process with an uncaught error."""
        process = self.start(*scenarios).finish(code=1)
        assert "the loss exploded" in process.said, process.said
        return process

    def play_on_two_ranks(self, *scenarios):
        """With what torchrun would put in the environment, but none of its start-up time."""
        job = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        ranks = [self.start(*scenarios, env={**job, "RANK": rank, "LOCAL_RANK": rank}) for rank in (0, 1)]
        return [rank.finish() for rank in ranks]

    def fact(self, name):
        return json.loads((self.lab.root / f"{name}.json").read_text())

    def steps(self, run, tag, **query):
        return [step for step, _ in self.api.scalars(run, tag, **query)]

    def values(self, run, tag, **query):
        return [value for _, value in self.api.scalars(run, tag, **query)]

    def attempts(self, run, tag):
        """The tag's steps as the run stood after each attempt."""
        return [self.steps(f"{run}@{number + 1}", tag) for number in range(self.api.run(run)["attempts"])]

    def config(self, run):
        return self.api.get("/api/v1/runs", match=run)["runs"][0]["config"]

    def level(self, run, tag):
        """The coarsest level at which the tag has points."""
        return next(level for level in ("FIT", "EPOCH", "BATCH") if self.api.scalars(run, tag, level=level))

    def ranks_with(self, run, tag):
        def has(rank):
            return self.api.request("/api/v1/scalars", run=run, tag=tag, rank=rank)[0] == 200

        return [rank for rank in (0, 1) if has(rank)]

    def progress(self, run, phase="train"):
        """Each rank's (step, total)."""
        phases = [rank["progress"][phase] for rank in self.api.run(run)["ranks"]]
        return [(each["step"], each["total"]) for each in phases]

    def outcome(self, run):
        report = self.api.run(run)
        return report["state"], report["reason"]
