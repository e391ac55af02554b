"""`caboose profile`, and the same tree over HTTP."""

import json

import pytest
from pytest import approx

from support.lab import eventually

TORCH = """
    import torch
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(2)))
    optimizer, run = torch.optim.AdamW(model.parameters()), caboose.init("net")
    for step in range(10**6):
        loss = model(torch.randn(256, 1024)).square().mean()
        loss.backward()
        optimizer.step()
        run.progress(step)
"""


def test_the_tree_is_the_same_in_the_terminal_over_http_and_for_speedscope(lab):
    daemon = lab.serve()
    lab.train("caboose.init('job', rank=0, world_size=2)")
    trainer = lab.start("""
        def get_batch(): time.sleep(0.09)
        run = caboose.init("job", rank=1, world_size=2)
        for step in range(10**6):
            get_batch()
            time.sleep(0.01)
            run.progress(step)
    """)
    eventually(lambda: daemon.get("/api/v1/profile", run="job"))
    trainer.sigkill()
    daemon.await_state("job", "killed")
    profile = daemon.get("/api/v1/profile", run="job")
    tree = profile["tree"]
    data, line = tree["children"][0], tree["children"][0]["children"][0]
    assert (profile["rank"], data["name"], line["children"][0]["name"]) == (1, "data", "get_batch")
    assert sum(each["seconds"] for each in tree["children"]) == approx(tree["seconds"], abs=0.01)
    assert json.loads(lab.cli("profile", "job", "--json").output) == profile
    printed = lab.cli("profile", "job").output.splitlines()
    assert [each.split()[-1] for each in printed[2:5]] == ["data", line["name"], "get_batch"]

    lab.cli("profile", "job", "--rank", 1, "-o", "job.json")
    written = json.loads((lab.root / "job.json").read_text())
    [sampled], frames = written["profiles"], written["shared"]["frames"]
    assert [frames[each]["name"] for each in sampled["samples"][0]] == ["data", line["name"], "get_batch"]
    assert len(sampled["samples"]) == len(sampled["weights"])
    assert sum(sampled["weights"]) == approx(sampled["endValue"]) == approx(tree["seconds"], abs=0.01)

    assert (
        "no stacks of run 'job' at rank 0" in lab.cli("profile", "job", "--rank", 0, "-o", "x", code=1).said
    )
    assert not (lab.root / "x").exists()
    assert daemon.request("/api/v1/profile", run="job", rank=9)[0] == 404


@pytest.mark.framework
def test_forward_backward_and_optimizer_are_told_apart(lab):
    daemon = lab.serve()
    lab.start(TORCH)

    def activities():
        return {each["name"] for each in daemon.get("/api/v1/profile", run="net")["tree"]["children"]}

    eventually(lambda: activities() >= {"forward", "backward", "optimizer"})
