"""The advice about torch's real loaders. Their workers sleep, so that a busy machine changes little."""

import pytest

from support.lab import eventually

pytestmark = pytest.mark.framework

JOB = """
    from torch.utils.data import DataLoader
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    class Rows:
        def __len__(self): return {rows}
        def __getitem__(self, index): return time.sleep(0.1) or index
    run = caboose.init({name!r})
    while True:
        for batch in DataLoader(Rows(), num_workers=1):
            run.log({{"x": 1}})
"""
ROWS = {"short epochs": 5, "slow storage": 10_000}


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    for name, rows in ROWS.items():
        shared_lab.start(JOB.format(name=name, rows=rows))
    return daemon


@pytest.mark.parametrize(
    ("run", "advice"), [("short epochs", "persistent_workers=True"), ("slow storage", "Try more workers")]
)
def test_workers_that_start_anew_or_wait_need_no_more_cores(daemon, run, advice):
    def input_bound():
        findings = daemon.get("/api/v1/diagnosis", run=run)["findings"]
        return [each for each in findings if each["kind"] == "input_bound"]

    assert advice in eventually(input_bound, 180)[0]["advice"]
