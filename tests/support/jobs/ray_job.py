"""Ray Train jobs on one local cluster. Run in a network namespace that has only loopback."""

import json
import os
import sys
import time

import ray
import ray.train.collective
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

STORAGE, SCRATCH = sys.argv[1:]


def with_init():
    import caboose

    run = caboose.init(logdir=os.path.abspath("runs"))  # in the scratch directory, as a framework's may be
    for step in range(3):
        run.log({"rank": ray.train.get_context().get_world_rank()}, step=step)


def with_the_one_call():
    import caboose

    caboose.log({"rank": ray.train.get_context().get_world_rank()}, step=0)


def with_two_runs():
    import caboose
    from caboose.integrations._run_choice import RunChoice

    RunChoice()  # as every adapter checks its settings, which must use up no name
    caboose.init().log({"x": 1}, step=0)
    caboose.init().log({"x": 2}, step=0)


def with_an_error():
    import caboose

    caboose.log({"x": 1}, step=0)
    ray.train.collective.barrier()
    if caboose.current().rank == 1:
        raise ArithmeticError("the loss is gone")
    time.sleep(600)


def fit(function, name=None, trainer=DataParallelTrainer, workers=2):
    """But for TorchTrainer, Ray sets no RANK."""
    config = RunConfig(name=name, storage_path=STORAGE)
    trainer(function, scaling_config=ScalingConfig(num_workers=workers), run_config=config).fit()


ray.init(
    address="local", num_cpus=4, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=SCRATCH
)
fit(with_init, "named", TorchTrainer)
fit(with_the_one_call)
fit(with_two_runs, workers=1)
try:
    fit(with_an_error, "raises")
except TrainingFailedError:
    print("raised")
ray.shutdown()
with open("/proc/net/snmp") as counters:
    names, values = (line.split() for line in counters if line.startswith("Ip:"))
print(json.dumps(dict(zip(names, values, strict=True))))
