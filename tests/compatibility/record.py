"""Records the fixtures of a format, with whichever Caboose is on the path. Run it once, when it is released:

    unshare --mount --uts --pid --fork python tests/compatibility/record.py tests/compatibility/format-N

The namespaces give it a host name, paths and process ids of its own, so that the bytes name no real machine.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

ADDRESS = "ipc:///mnt/caboose.sock"
EVERY_KIND = """
import os, signal, sys
from tensorboard.compat.proto.event_pb2 import Event
import caboose, caboose._shared.places
caboose._shared.places.pid_space = lambda: "example"

run = caboose.init(sys.argv[1], config={"lr": 0.001, "model": {"name": "t5"}})
for step in range(1, 201):
    run.log({"loss": 1 / step, "exact": 16777217}, step=step)
run.log({"odd 损失": float("nan"), "skipped": None}, step=200, level=caboose.Level.EPOCH)
run.log_text("sample", "<b>as\\nis</b>", step=10)
run.log_text("notes", "**bold**", step=10, markdown=True)
run.log_table("table", ["a", "b"], [["x|y", 1.5]], step=10)
run.add_losses({"ce": 2, "kl": 1})
run.log_losses(10)
run.progress(200, total=300, epoch=1)
histogram = Event()
histogram.summary.value.add(tag="weights").histo.MergeFrom(
    type(histogram.summary.value[0].histo)(min=0, max=1, num=2, bucket_limit=[0.5, 1], bucket=[1, 1])
)
run._recorder.summary(["weights"], histogram.SerializeToString(), 10, None)
run._recorder.summary(["broken"], b"no event", 10, None)
run.log_image("picture", [[0, 255], [255, 0]], step=10, caption="squares")
run.log_histogram("spread", [0.0, 1.0, 1.0], step=10)
if sys.argv[2] == "close":
    run.close(0, state="failed", reason="an example")
else:
    assert run.flush(30)
os.kill(os.getpid(), signal.SIGKILL)
"""
RESUMED = """
import caboose
run = caboose.init("r", resume_step=150)
for step in range(151, 161):
    run.log({"loss": 0.5}, step=step)
assert run.close(30)
assert caboose.init("r", rank=1, world_size=2).log({"loss": 7}, step=1) is None
caboose.init("r", attach=True).log({"eval": 3}, step=90)
"""
# Under `caboose run`: a run with profiles, which a second launch starts over.
RERUN = """
import time
import caboose
def train(lr, steps):
    with caboose.init("again", config={"lr": lr}) as run:
        for step in range(steps):
            run.log({"loss": lr}, step=step)
            time.sleep(0.05)
        run.log({f"after_{steps}": 1}, step=steps)
        run.log_image("picture", [[lr]], step=0)
train(0.5, 60)
train(0.25, 30)
print("the last line")
"""
PREEMPTED = """
import json, os, signal
import caboose
run = caboose.init("late", address="ipc:///mnt/nobody.sock")
for step in range(1, 21):
    run.log({"loss": 1}, step=step)
run.add_losses({"ce": 2}, weight=3)
with open("state.json", "w") as file:
    json.dump(run.state_dict(), file)
os.kill(os.getpid(), signal.SIGKILL)
"""
REPLACEMENT = """
import caboose
with caboose.init("late", resume_step=10) as run:
    for step in range(11, 16):
        run.log({"loss": 2}, step=step)
"""


def main(target):
    socket.sethostname("example")
    subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/mnt"], check=True)
    os.chdir("/mnt")
    os.symlink(sys.prefix, "/mnt/python")
    python, caboose = "/mnt/python/bin/python", ["/mnt/python/bin/python", "-m", "caboose_sidecar"]
    for name in ("EVERY_KIND", "RESUMED", "RERUN", "PREEMPTED", "REPLACEMENT"):
        Path(f"{name.lower()}.py").write_text(globals()[name])
    os.environ.update(
        CABOOSE_LOGDIR="/mnt/logs",
        CABOOSE_SPOOL="/mnt/spool",
        CABOOSE_CACHE_DIR="/mnt/cache",
        CABOOSE_HTTP="127.0.0.1:0",
        CABOOSE_ADDRESS=ADDRESS,
        CABOOSE_SPOOL_LIMIT="64k",  # for small segments
    )
    daemon = subprocess.Popen([*caboose, "serve"])
    subprocess.run([python, "every_kind.py", "r", "flush"])
    time.sleep(3)
    subprocess.run([python, "resumed.py"], check=True)
    subprocess.run([*caboose, "run", "--", python, "rerun.py"], check=True)
    subprocess.run([python, "preempted.py"], env=os.environ | {"CABOOSE_SPOOL": "/mnt/far"})
    subprocess.run([python, "replacement.py"], check=True)
    subprocess.run(
        [
            *caboose,
            "sync",
            "--spool",
            "/mnt/far",
            "--address",
            "ipc:///mnt/nobody.sock",
            "--logdir",
            "/mnt/logs",
        ],
        check=True,
    )
    daemon.send_signal(signal.SIGINT)
    assert daemon.wait() == 0
    subprocess.run([python, "every_kind.py", "r", "close"])
    for name in ("logs", "spool"):
        shutil.copytree(name, target / name)
    shutil.copy("state.json", target)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
