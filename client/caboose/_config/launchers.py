"""A process's rank and its job's identity, from what launchers put in the environment.

Launchers nest, and each passes on the variables of those around it. The innermost one gives the rank.
"""

from __future__ import annotations

import os
import re
import sys
import time
from typing import TYPE_CHECKING, Any

from caboose._shared import posix_support
from caboose._shared.guard import warn_once

if TYPE_CHECKING:
    from caboose._config.ray import Worker

_MPI_JOB = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "I_MPI_HYDRA_UUID")


def ray_worker() -> Worker | None:
    """If this process is one of Ray Train's."""
    module = sys.modules.get("ray.train.v2._internal.execution.context")
    if module is None or getattr(module, "_train_context", None) is None:
        return None
    from caboose._config.ray import worker

    return worker(module)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def _process_field(pid: int | None, place: int) -> str:
    """A field of the process's `stat` file, counted from its state. Empty if that cannot be read."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[place].decode()
    except OSError:
        return ""


def process_age() -> float:
    """0 where it is unknown, and in a shell or a notebook, which was not started for its run."""
    ticks = _process_field(os.getpid(), 19)
    if not ticks.isdecimal() or hasattr(sys, "ps1") or "ipykernel" in sys.modules:
        return 0.0
    return round(max(time.clock_gettime(time.CLOCK_BOOTTIME) - int(ticks) / os.sysconf("SC_CLK_TCK"), 0), 2)


def _slurm_task() -> tuple[int, int] | None:
    """SLURM describes the whole allocation to a batch script or a shell too, though each is one process."""
    rank = _number("SLURM_PROCID")
    in_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    # An `srun` that is typed into that shell passes the variable on, to tasks that have no terminal.
    in_shell = "SLURM_PTY_PORT" in os.environ and _process_field(_number("SLURM_TASK_PID"), 4) != "0"
    if rank is None or in_script or (in_shell and rank == 0):
        return None
    return rank, _number("SLURM_NTASKS") or 1


def _jax_process() -> tuple[int, int, str] | None:
    """The rank, the world size and the coordinator. Asking JAX itself would start its devices."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is not None and (getattr(state, "num_processes", None) or 1) > 1:
        return state.process_id, state.num_processes, str(state.coordinator_address)
    hosts, rank = os.environ.get("TPU_WORKER_HOSTNAMES", "").split(","), _number("TPU_WORKER_ID")
    return (rank, len(hosts), hosts[0]) if state is not None and rank is not None and hosts[1:] else None


def _lightning_rank(local_rank: int) -> int:
    node, per_node = _number("NODE_RANK"), _number("LOCAL_WORLD_SIZE")
    if node and not per_node:
        warn_once("rank", "LOCAL_RANK does not give the rank on a later node: pass rank= to init")
    return local_rank + (node or 0) * (per_node or 0)


def rank_and_world_size() -> tuple[int, int]:
    if worker := ray_worker():
        return worker.rank, worker.world_size
    for rank_variable, size_variable in (
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
    ):
        if (rank := _number(rank_variable)) is not None:
            return rank, _number(size_variable) or 1
    # Lightning's launcher and JAX count only where they have made more ranks than SLURM has tasks.
    task, size = _slurm_task(), _number("WORLD_SIZE") or 1
    if (rank := _number("LOCAL_RANK")) is not None and (task is None or size > task[1]):
        return _lightning_rank(rank), size
    if (jax := _jax_process()) and (task is None or jax[1] > task[1]):
        return jax[:2]
    return task or (0, 1)


def _launch_on_this_host() -> str:
    """Something that the processes of one local launch share, and those of the next launch do not."""
    if error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        return error_file.rsplit("/", 3)[0]  # <the agent's own directory>/attempt_0/<rank>/error.json
    # Under Lightning's launcher, the first rank starts the others.
    parent = os.getpid() if lightning_local_rank() == 0 else os.getppid()
    return f"{posix_support.host_name()} {parent} {_process_field(parent, 19)}{_call_of_spawn()}"


def lightning_local_rank() -> int | None:
    """None unless Lightning's own launcher has started this job."""
    return _number("LOCAL_RANK") if "RANK" not in os.environ and "NODE_RANK" in os.environ else None


def _call_of_spawn() -> str:
    """Tells one parent's calls of torch's `spawn` apart, by how many processes it had made before."""
    module = sys.modules.get("multiprocessing.process")
    process: Any = module and module.current_process()
    if getattr(getattr(process, "_target", None), "__module__", None) != "torch.multiprocessing.spawn":
        return ""
    index = next((each for each in process._args if type(each) is int), None)
    return "" if index is None else f" {process._identity[-1] - index}"


def _marks(*variables: str) -> list[str]:
    return [f"{name}={value}" for name in variables if (value := os.environ.get(name, "none")) != "none"]


def slurm_job() -> int | None:
    return _number("SLURM_JOB_ID")


def job_marks(world_size: int) -> list[str]:
    """What all the ranks of this job have in common, and the ranks of other jobs do not."""
    env, task, jax = os.environ, _slurm_task(), _jax_process()
    marks = _marks("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_ARRAY_TASK_ID")
    # `mpirun` starts the ranks of other nodes through `srun`, and those of its own node directly.
    by_mpirun = "OMPI_COMM_WORLD_RANK" in env or "MPI_LOCALNRANKS" in env
    launch_ids = _marks(*_MPI_JOB) if by_mpirun or not task else _marks("SLURM_STEP_ID")
    if re.fullmatch("[0-9a-f-]{36}", env.get("TORCHELASTIC_RUN_ID", "")):  # torchrun made this one up
        launch_ids += marks[:1]
    master = jax[2] if jax else f"{env.get('MASTER_ADDR', 'localhost')}:{env.get('MASTER_PORT', '')}"
    on_one_host = master.startswith(("localhost:", "127.0.0.1:")) and not by_mpirun
    on_one_host |= world_size in map(_number, ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "MPI_LOCALNRANKS"))
    # Ranks that are tasks of SLURM or MPI may each have a wrapper script for a parent.
    outer_size = _number("OMPI_COMM_WORLD_SIZE") or (task[1] if task else 1)
    if on_one_host and outer_size < world_size:
        # After a failure, torchrun may start its workers again with another port.
        port = [] if "TORCHELASTIC_ERROR_FILE" in env else [master]
        return [*marks, *launch_ids, _launch_on_this_host(), *port]
    if launch_ids or (task and task[1] == world_size):
        return marks + launch_ids
    # With a fixed `--rdzv-id`, two jobs still differ in the free port that torchrun picks for each.
    if not _marks("TORCHELASTIC_RUN_ID"):
        warn_once("job", "the launcher gives this job no id, so a later job may get its name: name the run")
    return [*marks, master]
