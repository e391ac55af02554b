import pickle
import time
from pathlib import Path

import torch
from accelerate import Accelerator, DeepSpeedPlugin
from accelerate.state import AcceleratorState
from accelerate.tracking import register_tracker_class
from scenarios import SETTINGS, broken_run, caught, note, play, prune, search, weights_of

import caboose
from caboose.integrations.accelerate import CabooseTracker


class Job:
    """Four optimizer steps an epoch on one rank, each of two micro-batches."""

    def __init__(self, tracker, optimizer=torch.optim.SGD):
        torch.manual_seed(0)
        self.accelerator = Accelerator(cpu=True, log_with=tracker, gradient_accumulation_steps=2)
        self.accelerator.init_trackers("project", config={"lr": 0.1})
        model = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(3, 1))
        loader = torch.utils.data.DataLoader(torch.randn(16, 3), batch_size=2, shuffle=True)
        prepared = self.accelerator.prepare(model, optimizer(model.parameters(), lr=0.1), loader)
        self.model, self.optimizer, self.loader = prepared
        self.losses = []

    def epoch(self, crash_after=None):
        for batch in self.loader:
            with self.accelerator.accumulate(self.model):
                loss = self.model(batch).square().mean()
                self.accelerator.backward(loss)
                self.optimizer.step()
                self.optimizer.zero_grad()
            if self.accelerator.sync_gradients:
                self.losses.append(loss.item())
                self.accelerator.log({"loss": loss})
                if len(self.losses) == crash_after:
                    raise RuntimeError("the loss exploded")
        self.accelerator.log({"val": {"accuracy": 0.5}})

    def train(self, epochs=2):
        for _ in range(epochs):
            self.epoch()
        self.accelerator.end_training()
        return self


def plain():
    job = Job(tracker := pickle.loads(pickle.dumps(CabooseTracker("plain"))))
    job.epoch()
    job.accelerator.log({"sample": "<b>text</b>", "unfit": [1, 2]}, step=3)
    job.accelerator.log({"best": 0.9}, step=4, log_kwargs={"caboose": {"level": caboose.Level.FIT}})
    note("tracker-is-run", job.accelerator.get_tracker("caboose", unwrap=True) is tracker.run)
    job.train(1)
    note("plain", {"losses": job.losses, "weights": weights_of(job.model)})
    note("unlogged-weights", weights_of(Job(None).train().model))


def by_name():
    register_tracker_class(CabooseTracker)
    Job("caboose").train()


def two_optimizers():
    job = Job(CabooseTracker("two-optimizers"))
    optimizers = [torch.optim.SGD(job.model.parameters(), lr=0.1) for _ in range(2)]
    for _ in range(3):
        for optimizer in optimizers:
            optimizer.step()
    job.accelerator.end_training()


def folds():
    tracker, kept = CabooseTracker("folds"), []
    for epochs in (3, 2, 1):
        kept.append(Job(tracker).train(epochs))


def two_stages():
    first = Job(tracker := CabooseTracker("two-stages", resume=True)).train(1)
    assert Job(tracker).train(1).optimizer is not first.optimizer


def no_end():
    Job(CabooseTracker("no-end")).epoch()
    Path("tracker").write_bytes(pickle.dumps(CabooseTracker("unpickled")))


def unpickled():
    Job(pickle.loads(Path("tracker").read_bytes())).epoch()


def branch():
    job = Job(tracker := CabooseTracker("child"))
    job.accelerator.register_for_checkpointing(tracker)
    job.accelerator.load_state("saved")
    job.epoch()  # and the process ends with no `end_training`


def scripts_own_run():
    with caboose.init("current") as run:
        Job(CabooseTracker()).train()
        run.log({"after": 1.0})
    caboose.init("after-current")


def faults():
    with caught(RuntimeError):
        job = Job(CabooseTracker("finally"))
        try:
            job.epoch(crash_after=2)
        finally:
            job.accelerator.end_training()
    try:
        raise MemoryError
    except MemoryError:
        Job(CabooseTracker("retried")).train()
    with broken_run() as run:
        note("broken-steps", len(Job(CabooseTracker(run=run)).train().losses))


def trials():
    def pruned(trial):
        (job := Job(tracker := CabooseTracker("pruned"))).epoch()
        tracker.store_init_configuration(SETTINGS)
        prune(trial)
        job.train()

    search(lambda trial: Job(CabooseTracker("crashed-trial")).epoch(crash_after=2))
    search(pruned)


def zero():
    """DeepSpeed's ZeRO, with the two groups of parameters that weight decay usually makes."""
    import deepspeed.ops

    deepspeed.ops.__compatible_ops__.clear()  # or it compiles its own communication, where gloo will do
    for stage in (2, 3):
        settings = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2}
        plugin = DeepSpeedPlugin({**settings, "zero_optimization": {"stage": stage}}, zero3_init_flag=False)
        accelerator = Accelerator(log_with=CabooseTracker(f"zero-{stage}"), deepspeed_plugin=plugin)
        accelerator.init_trackers("project")
        model, calls = torch.nn.Linear(3, 1), []
        optimizer = torch.optim.AdamW([{"params": [model.weight]}, {"params": [model.bias]}])
        optimizer.register_step_post_hook(lambda *args, calls=calls: calls.append(1))
        model, optimizer = accelerator.prepare(model, optimizer)
        for batch in torch.randn(8, 2, 3):
            with accelerator.accumulate(model):
                accelerator.backward(loss := model(batch).square().mean())
            if accelerator.sync_gradients:
                accelerator.log({"loss": loss})
        note(f"zero-{stage}", {"calls": len(calls), "steps": model.global_steps})
        accelerator.trackers[0].finish()
        AcceleratorState._reset_state()


def adam_resume():
    job = Job(CabooseTracker("adam"), torch.optim.Adam)
    job.epoch()
    job.accelerator.save_state("adam")
    job.train(1)
    job = Job(CabooseTracker("adam"), torch.optim.Adam)
    job.accelerator.load_state("adam")
    job.train()


def registered_job():
    job = Job(tracker := CabooseTracker())
    job.accelerator.register_for_checkpointing(tracker)
    return job, tracker


def unnamed_crash():
    job, tracker = registered_job()
    job.epoch()
    job.accelerator.save_state("saved")
    note("unnamed", tracker.run.name)
    job.epoch(crash_after=7)


def unnamed_resume():
    job, _ = registered_job()
    job.accelerator.load_state("saved")
    job.train()


def ddp():
    job = Job(tracker := CabooseTracker())
    rank, kind = job.accelerator.process_index, type(job.model).__name__
    job.train()
    note(f"ddp-{rank}", {"name": tracker.run.name, "model": kind})
    # Gloo's destructor holds the GIL while it joins its threads, which need the GIL to free their last work.
    time.sleep(1)


play(globals())
