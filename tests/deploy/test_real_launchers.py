"""Real SLURM and Open MPI, on two hosts that are made of namespaces."""

import signal
import sys

import pytest

from support.deployment.manifests import DEPLOY
from support.deployment.records import stored_steps
from support.deployment.slurm import Cluster, Job
from support.lab import eventually
from support.system import program

pytestmark = pytest.mark.system

SCRIPT = DEPLOY / "slurm/train.sbatch"
BOTH_NODES = ("--nodes=2", "--ntasks-per-node=1")
MPIRUN = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
BEGINS = """
    def say(word): os.write(1, f"{word}\\n".encode())
    def store(step):
        caboose.log({"loss": 0.5}, step=step)
        assert caboose.current().flush(60)
"""
COUNTS_SIGNALS = """
    signals = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    def await_signals(count):
        while len(signals) < count: time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def cluster(shared_lab):
    return Cluster(shared_lab)


@pytest.fixture(scope="module")
def login(shared_lab, cluster):
    """A daemon that sees the files alone, as on a login node."""
    return shared_lab.serve()


@pytest.fixture(scope="module")
def sbatch(shared_lab, cluster):
    def submit(source, *options, **env):
        return cluster.submit(*options, SCRIPT, "python", shared_lab.script(BEGINS + source), **env)

    return submit


@pytest.fixture(scope="module")
def overtime(cluster, sbatch):
    """A job that gets the warning and then the limit's SIGTERM, and outlasts each daemon's drain.

    SLURM's shortest limit is a minute, which passes while the other tests run.
    """
    source = """
    store(0)
    say("ready")
    for step in (1, 2):
        await_signals(step)
        time.sleep(2)
        store(step)
    time.sleep(600)
    """
    job = sbatch(COUNTS_SIGNALS + source, *BOTH_NODES, "--time=30", CABOOSE_DRAIN_TIMEOUT=0)
    job.hear("ready", 2)
    cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=1")
    return job


@pytest.fixture
def assert_stored(shared_lab, login, overtime):
    def check(run, steps, state, hosts=("node-a", "node-b")):
        def shown():
            assert [(each["host"], each["state"]) for each in login.run(run)["ranks"]] == [
                (host, state) for host in hosts
            ]
            return True

        eventually(shown)
        for rank in range(len(hosts)):
            assert stored_steps(shared_lab.logdir, f"{run}/rank-{rank}" if rank else run) == steps

    return check


def test_shellcheck_finds_nothing(lab):
    assert lab.spawn([program("shellcheck"), SCRIPT]).finish().output == ""


def test_without_a_command_the_script_says_what_it_wants(lab):
    assert "give the training command" in lab.spawn([SCRIPT]).finish(1).said


def test_one_daemon_a_node_serves_its_ranks_and_the_job_ends_with_them(cluster, sbatch, assert_stored):
    job = sbatch("    store(1)", "--nodes=2", "--ntasks-per-node=2").finish("COMPLETED")
    assert job.output.count("caboose: serving ") == 2
    assert_stored(f"train-{job.id}", [1], "finished", ["node-a"] * 2 + ["node-b"] * 2)
    assert cluster.left_on_nodes(job) == []


def test_killed_trainers_lose_nothing_and_fail_the_job(sbatch, assert_stored):
    source = """
    for step in range(1000):
        caboose.log({"loss": 0.5}, step=step)
    die()
    """
    job = sbatch(source, *BOTH_NODES).finish("FAILED")
    assert job.field("ExitCode") == f"{128 + signal.SIGKILL}:0"
    assert_stored(f"train-{job.id}", list(range(1000)), "killed")


def test_a_trainer_that_fails_before_it_logs_ends_the_job_with_its_code(sbatch):
    assert sbatch("    sys.exit(3)").finish("FAILED").field("ExitCode") == "3:0"


def test_each_task_of_an_array_is_a_run_of_its_own(cluster, sbatch, assert_stored):
    source = '    store(int(os.environ["SLURM_ARRAY_TASK_ID"]))'
    for name, tasks in ((None, [0]), ("my sweep/lr", [4, 7])):
        array = sbatch(source, f"--array={tasks[0]}-{tasks[-1]}:3", "--nodelist=node-b", CABOOSE_RUN=name)
        for task in tasks:
            Job(cluster, f"{array.id}_{task}").finish("COMPLETED")
            assert_stored(f"{name or f'train-{array.id}'}_{task}", [task], "finished", ["node-b"])


def test_a_plain_scancel_loses_nothing_that_the_nodes_hold(cluster, sbatch, assert_stored):
    source = """
    store(0)
    for step in range(1, 2000):
        caboose.log({"loss": 0.5}, step=step)
    say("logged")
    time.sleep(600)
    """
    job = sbatch(source, *BOTH_NODES)
    job.hear("logged", 2)
    cluster.run("scancel", job.id)
    job.finish("CANCELLED")
    assert_stored(f"train-{job.id}", list(range(2000)), "killed")
    assert cluster.left_on_nodes(job) == []


def test_a_requeued_job_continues_its_run(cluster, sbatch, login, assert_stored):
    source = """
    if "SLURM_RESTART_COUNT" in os.environ:
        caboose.init(resume_step=2)
        store(3)
    else:
        store(1)
        say("ready")
        await_signals(1)
        time.sleep(1)
        caboose.log({"loss": 0.5}, step=2)
    """
    job = sbatch(COUNTS_SIGNALS + source, *BOTH_NODES)
    job.hear("ready", 2)
    cluster.run("scontrol", "requeue", job.id)
    job.finish("COMPLETED")
    assert job.field("Restarts") == "1"
    assert_stored(f"train-{job.id}", [1, 2, 3], "finished")


def test_the_ranks_of_each_mpirun_agree_on_one_name_under_slurm(shared_lab, cluster, assert_stored):
    """mpirun starts the other node's rank through srun, and its own directly."""
    trainer = shared_lab.script(BEGINS + '    store(1); say("run=" + caboose.current().name)')
    launch = f"{' '.join(MPIRUN)} python {trainer}"
    job = cluster.submit(*BOTH_NODES, f"--wrap={launch} && {launch}").finish("COMPLETED")
    names = [word.removeprefix("run=") for word in job.output.split() if word.startswith("run=")]
    assert names[0] == names[1] != names[2] == names[3]
    for name in set(names):
        assert_stored(name, [1], "finished")


def test_when_mpirun_ends_a_job_for_one_ranks_death_every_ranks_records_are_kept(cluster, assert_stored):
    source = """
    for step in range(500):
        caboose.log({"loss": 0.5}, step=step)
    if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
        open("logged", "w").close()
        time.sleep(600)
    while not os.path.exists("logged"):
        time.sleep(0.05)
    die()
    """
    command = [*MPIRUN, "-np", 2, sys.executable, cluster.lab.script(source)]
    cluster.hosts[0].spawn(command, {"CABOOSE_RUN": "mpi"}).finish(128 + signal.SIGKILL)
    assert_stored("mpi", list(range(500)), "killed", ["node-a"] * 2)


def test_trainers_that_go_on_past_the_time_limit_are_served_until_they_are_killed(
    shared_lab, cluster, overtime, assert_stored
):
    run = f"train-{overtime.finish('TIMEOUT').id}"
    assert [stored_steps(shared_lab.logdir, each) for each in (run, f"{run}/rank-1")] == [[0, 1, 2]] * 2

    spool = f"/var/tmp/caboose-0/slurm-{overtime.id}/spool"
    for host in cluster.hosts:
        host.cli("sync", "--logdir", shared_lab.logdir, "--spool", spool)
    assert_stored(run, [0, 1, 2], "killed")
