"""`/status` of a job whose ranks' files it does not read for every answer."""

import contextlib

from caboose_sidecar.index import indexer
from caboose_sidecar.index.database import Index
from support.lab import eventually

TRAINER = """
    runs = [caboose.init("job", rank=rank, world_size=8, current=False) for rank in range(8)]
    for step in range(int(wait())):
        for rank, run in enumerate(runs):
            run.log({"loss": 1.0}, step=10 * step + rank)
            if rank == 6:
                run.progress(step, 100)
        tell(all(run.flush(60) for run in runs))
        wait()
    runs[7].log({"loss": float("nan")}, step=99)
    runs[5].close()
    tell(runs[7].flush(60))
    wait()
"""


def test_it_is_exact_though_a_rank_that_only_moves_on_is_not_read(lab):
    daemon, trainer = lab.serve(), lab.start(TRAINER)
    trainer.tell("6")
    index, unread = Index(str(lab.logdir), str(lab.root / "cache")), []
    for step in range(6):
        trainer.hear("True")
        (run,) = daemon.get("/status")["runs"]
        steps = [step if rank == 6 else 10 * step + rank for rank in range(8)]
        assert ([rank["step"] for rank in run["ranks"]], run["step"]) == (steps, max(steps))
        assert run["ranks"][6]["progress"]["train"]["step"] == step
        with contextlib.closing(index.connect()) as db:
            (file,) = indexer.known_files(db, "job/rank-7").values()
        unread.append(lab.event_files("job/rank-7")[0].stat().st_size - file.position)
        trainer.tell()
    assert any(unread)

    trainer.hear("True")
    status = daemon.get("/status")
    assert [(each["kind"], each["rank"]) for each in status["alerts"] if each["run"]] == [("non_finite", 7)]
    assert [rank["state"] for rank in status["runs"][0]["ranks"][4:6]] == ["running", "finished"]
    trainer.sigkill()
    eventually(lambda: daemon.get("/status")["runs"][0]["ranks"][6]["state"] == "killed")
