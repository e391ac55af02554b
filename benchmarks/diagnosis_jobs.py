"""Trains a small model with one planted fault, or with a habit that only looks like one.

python diagnosis_jobs.py FRAMEWORK HABIT STRENGTH SECONDS. It runs under torchrun too, on DIAGNOSIS_DEVICE.
"""

from __future__ import annotations

import gc
import itertools
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import diagnosis_devices

FRAMEWORK, HABIT, STRENGTH, SECONDS = sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4])
RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = diagnosis_devices.chosen()
WIDTH, CLASSES, BATCH = 256, 10, 32
TOKENS = 2 if isinstance(DEVICE, diagnosis_devices.Gpu) else 24  # a GPU's thread has little to do
NCCL_WITHOUT_MEMORY = "NCCL error in: NCCLUtils.hpp:275, unhandled cuda error\nCuda failure 2 'out of memory'"
PEER = os.environ.get("DIAGNOSIS_PEER")

torch.set_num_threads(1)
torch.manual_seed(0)
TEACHER = torch.randn(WIDTH, CLASSES)
ROWS = torch.randn(20_000, WIDTH)
LABELS = (ROWS @ TEACHER + 4 * torch.randn(len(ROWS), CLASSES)).argmax(1)
kept: list[object] = []
began = math.inf


def progress() -> float:
    """The part of the job's time that has passed."""
    return max(time.monotonic() - began, 0) / SECONDS


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def once(name: str, at: float) -> bool:
    if is_due := progress() >= at and name not in kept:
        kept.append(name)
    return is_due


class Rows(Dataset):
    def __len__(self) -> int:
        return 5 * BATCH if HABIT == "short epochs" else len(ROWS)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        is_late = HABIT == "late slow decoding" and progress() > 0.4
        if is_late or HABIT in ("slow decoding", "loading behind the GPU's work"):
            spin(STRENGTH / BATCH)
        elif HABIT == "slow storage" or (HABIT == "one rank's storage" and RANK == 1):
            time.sleep(STRENGTH / BATCH)
        return {"x": ROWS[index], "labels": LABELS[index]}


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        spin(STRENGTH)
        return gradient


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(WIDTH, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, CLASSES)
        )
        if HABIT == "large checkpoints":
            self.register_buffer("table", torch.zeros(int(STRENGTH * 2**18)))

    def forward(self, x, labels):
        tokens = int(torch.randint(1, 4 * TOKENS, ())) if HABIT == "uneven lengths" else TOKENS
        x = x[:, None].expand(-1, tokens, -1) + 0.1 * torch.randn(tokens, WIDTH, device=x.device)
        logits = DEVICE.work(self.body(x).mean(1))
        if HABIT == "slow backward" and RANK == 1:
            logits = SlowBackward.apply(logits)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


def misbehave(step: int, optimizer: torch.optim.Optimizer) -> None:
    """Every framework calls this once a step."""
    global began
    began = min(began, time.monotonic())
    match HABIT:
        case "collections":
            if not kept:
                kept.extend([number] for number in range(300_000))
            if step % STRENGTH == 0:
                gc.collect()
        case "busy neighbours" if once("neighbours", 0):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
            hog = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
            kept.extend(subprocess.Popen([sys.executable, "-c", hog]) for _ in range(int(STRENGTH)))
        case "leak" if len(kept) < progress() * SECONDS * STRENGTH / 4:
            kept.append(torch.ones(2**20))
        case "filling disk" if len(kept) < progress() * SECONDS * STRENGTH / 32:
            with open(f"part-{len(kept)}", "wb") as file:
                kept.append(os.posix_fallocate(file.fileno(), 0, 32 << 20))
        case "late slow service" if progress() > 0.45:
            time.sleep(STRENGTH)
        case "slow rank" if RANK == 1:
            time.sleep(STRENGTH)
        case "hang" | "hang in a subgroup" if RANK == WORLD - 1 and once("hang", 0.25):
            signal.alarm(30)  # as a scheduler's time limit would
            time.sleep(1000)
        case "lost connection" if RANK == WORLD - 1 and progress() > 0.2:
            raise ConnectionResetError(104, "Connection reset by peer")
        case "NCCL without memory" if RANK == WORLD - 1 and progress() > 0.2:
            raise torch.distributed.DistBackendError(NCCL_WITHOUT_MEMORY)
        case "error" if RANK == WORLD - 1 and progress() > 0.2:
            raise KeyError("label")
        case "huge tensor" if progress() > 0.2:
            torch.empty(2**44)
        case "kill" if RANK == WORLD // 2 and progress() > 0.2:
            os.kill(os.getpid(), signal.SIGKILL)
        case "wrong schedule" if progress() > 0.5:
            optimizer.param_groups[0]["lr"] = STRENGTH
        case "cyclic rate":
            optimizer.param_groups[0]["lr"] = STRENGTH * (1 + math.cos(math.pi * (step % 300) / 300)) / 2
        case "warm-up" if step < 40:
            time.sleep(STRENGTH / (step + 1) ** 1.5)


def optimizer_of(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def loader() -> DataLoader:
    return DataLoader(
        Rows(),
        BATCH,
        shuffle=True,
        num_workers=int(HABIT in ("slow storage", "short epochs")),
        worker_init_fn=lambda _: spin(STRENGTH if HABIT == "short epochs" else 0),
        generator=torch.Generator().manual_seed(RANK),
        pin_memory=DEVICE.name == "cuda",
    )


def get_batch(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {
        key: value.to(DEVICE.name, non_blocking=HABIT != "blocking copies") for key, value in batch.items()
    }


@torch.no_grad()
def validate(model: nn.Module, seconds: float) -> float:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        loss = model(**get_batch({"x": ROWS[:BATCH], "labels": LABELS[:BATCH]}))["loss"].item()
    return loss


def plain(resume_step: int | None = None, model: nn.Module | None = None, until: float = 1.0) -> None:
    import caboose

    forward = model = (model or Model()).to(DEVICE.name)
    rows, groups = loader(), {}
    if WORLD > 1:
        DEVICE.join()
    if HABIT == "hang in a subgroup":
        groups = {pair: DEVICE.new_group(list(pair)) for pair in itertools.pairwise(range(WORLD))}
    elif WORLD > 1:
        forward = DEVICE.parallel(model)
    if HABIT in ("changing shapes", "compiled"):
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
        model.body = torch.compile(model.body, backend="aot_eager", dynamic=False)
    if HABIT == "Accelerate's blocking copies":
        from accelerate import Accelerator

        rows = Accelerator().prepare(rows)
    optimizer, run = optimizer_of(model), caboose.init("job", resume_step=resume_step)
    if PEER:
        import traceml_ai as traceml

        traceml.init()
    batches = itertools.chain.from_iterable(itertools.repeat(rows))
    for step, batch in enumerate(batches, (resume_step or 0) + 1):
        with traceml.trace_step(model) if PEER else nullcontext():
            misbehave(step, optimizer)
            if HABIT == "changing shapes":
                batch = {
                    key: value.repeat_interleave(4, 0)[: 20 + step // int(STRENGTH)]
                    for key, value in batch.items()
                }
            task = forward(**get_batch(batch))["loss"]
            decay = 1e-5 * next(model.parameters()).square().sum()
            if HABIT == "bad batch" and once("bad", 0.6):
                decay = decay.detach() + STRENGTH
            if HABIT == "log of zero" and progress() > 0.2:
                decay = decay * torch.zeros(()).log()
            (task + decay).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            optimizer.zero_grad()
        for group in (group for pair, group in groups.items() if RANK in pair):
            DEVICE.all_reduce(group)
        if HABIT == "only rank 0 reads its loss" and RANK == 0:
            task.item()
        if HABIT == "one rank's long evaluation" and RANK == 0 and progress() > 0.25:
            validate(model, STRENGTH)
        if HABIT == "uneven batches" and RANK == 0 and step == 50:
            DEVICE.barrier()
        lr = optimizer.param_groups[0]["lr"]
        run.log(
            {"loss": task + decay, "task_loss": task, "decay_loss": decay, "grad_norm": norm, "lr": lr}, step
        )
        if HABIT == "large checkpoints" and step % 5 == 0:
            torch.save(model.state_dict(), "checkpoint.pt")
        if HABIT == "rare checkpoints" and RANK == 0 and (once("first", 0.3) or once("second", 0.8)):
            for _ in range(int(STRENGTH)):
                torch.save(ROWS, "checkpoint.pt")
        if HABIT == "long evaluations" and (once("first", 0.2) or once("second", 0.7)):
            run.log({"val/loss": validate(model, STRENGTH)}, step)
        if HABIT == "inline evaluations" and step % 10 == 0:
            with torch.no_grad():
                losses = [model(ROWS[:BATCH], LABELS[:BATCH])["loss"] for _ in range(int(STRENGTH))]
            run.log({"val/loss": sum(losses) / len(losses)}, step)
        if diagnosis_devices.is_last_step(step, progress() >= until):
            break
    task.item()  # which waits for the last collectives
    run.close()
    if HABIT == "resume" and resume_step is None:
        plain(step - 50, model, until=1.8)


def gan() -> None:
    import caboose

    maker, judge = (
        nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, size))
        for size in (8, 1)
    )
    optimizers = [torch.optim.Adam(each.parameters(), 1e-3) for each in (judge, maker)]
    softplus, run = nn.functional.softplus, caboose.init("job")
    for step in itertools.count():
        misbehave(step, optimizers[0])
        real, fake = torch.randn(256, 8).sign() + 0.1 * torch.randn(256, 8), maker(torch.randn(256, 8))
        losses = {}
        for name, optimizer in zip(("d_loss", "g_loss"), optimizers, strict=True):
            optimizer.zero_grad()
            scores = judge(fake.detach() if name == "d_loss" else fake)
            losses[name] = (
                softplus(scores) + softplus(-judge(real)) if name == "d_loss" else softplus(-scores)
            ).mean()
            losses[name].backward()
            optimizer.step()
        # With strength 1 it logs only their sum, under a name that gives nothing away.
        run.log({"loss": sum(losses.values())} if STRENGTH else losses, step)
        if progress() >= 1:
            break


def reinforce() -> None:
    import caboose

    policy, run = Model().body, caboose.init("job")
    optimizer = torch.optim.Adam(policy.parameters(), 3e-4)
    for step in itertools.count():
        misbehave(step, optimizer)
        rows = torch.randint(len(ROWS), (256,))
        choices = torch.distributions.Categorical(logits=policy(ROWS[rows]))
        rewards = ((actions := choices.sample()) == LABELS[rows]).float()
        loss = -(choices.log_prob(actions) * (rewards - rewards.mean())).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.log({"loss": loss, "score": rewards.mean()}, step)
        if progress() >= 1:
            break


def trainer() -> None:
    from transformers import Trainer, TrainerCallback, TrainingArguments

    from caboose.integrations.transformers import CabooseCallback

    class Habits(TrainerCallback):
        def on_step_end(self, args, state, control, optimizer, **kwargs):
            misbehave(state.global_step, optimizer)
            control.should_training_stop = progress() >= 1

    settings = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "logging_steps": 5}
    if HABIT == "large checkpoints":
        settings |= {"save_strategy": "steps", "save_steps": 10, "save_total_limit": 1}
    if HABIT == "frequent evaluations":
        settings |= {"eval_strategy": "steps", "eval_steps": 10, "per_device_eval_batch_size": BATCH}
    args = TrainingArguments(
        "out",
        max_steps=100_000,
        use_cpu=True,
        per_device_train_batch_size=BATCH,
        learning_rate=1e-3,
        warmup_steps=100,
        **settings,
    )
    held_out = torch.utils.data.Subset(Rows(), range(int(BATCH * max(STRENGTH, 1))))
    callbacks = [Habits(), CabooseCallback("job", samples=0)]
    Trainer(Model(), args, train_dataset=Rows(), eval_dataset=held_out, callbacks=callbacks).train()


def lightning() -> None:
    import lightning as pl

    from caboose.integrations.lightning import CabooseLogger

    class Module(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            misbehave(self.global_step, self.trainer.optimizers[0])
            self.trainer.should_stop = progress() >= 1
            self.log("train_loss", loss := self.model(**batch)["loss"])
            return loss

        def validation_step(self, batch):
            self.log("val_loss", self.model(**batch)["loss"])

        def configure_optimizers(self):
            return optimizer_of(self)

    often = HABIT == "frequent evaluations"
    settings = {
        "val_check_interval": 10 if often else 400,
        "limit_val_batches": int(STRENGTH) if often else 50,
    }
    settings |= {"enable_checkpointing": False, "enable_progress_bar": False, "log_every_n_steps": 5}
    pl.Trainer(logger=CabooseLogger("job"), max_epochs=1000, accelerator="cpu", **settings).fit(
        Module(), loader(), loader()
    )


if __name__ == "__main__":
    globals()[FRAMEWORK]()
