import os
import pickle
import signal
import sys
from unittest import mock

import torch
from scenarios import SETTINGS, broken_run, caught, note, play, prune, search, warnings_noted, weights_of

import caboose

if os.environ.get("WITHOUT_LIGHTNING"):
    sys.modules["lightning"] = None
    import pytorch_lightning as pl
else:
    import lightning.pytorch as pl

from caboose.integrations.lightning import CabooseLogger


class Steps:
    def build(self, fault):
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(3, 1))
        self.fault, self.losses = fault, []

    def training_step(self, batch, index):
        if self.fault and self.global_step == 7:
            self.fault()
        loss = self.net(batch).square().mean()
        self.losses.append(loss.item())
        self.log("loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", self.net(batch).square().mean())

    def test_step(self, batch, index):
        self.log("test_loss", self.net(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Model(Steps, pl.LightningModule):
    def __init__(self, width=3, fault=None):
        super().__init__()
        self.save_hyperparameters("width")
        self.build(fault)


def loader(batches=4):
    rows = torch.randn(2 * batches, 3, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.DataLoader(rows, batch_size=2, shuffle=True)


def trainer_with(logger, package=pl, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return package.Trainer(logger=logger, **{"max_epochs": 2, "log_every_n_steps": 1, **quiet, **options})


def fit(logger, model=None, ckpt_path=None, **options):
    trainer = trainer_with(logger, **options)
    trainer.fit(model or Model(), loader(), loader(2), ckpt_path=ckpt_path)
    return trainer


def crash():
    raise RuntimeError("the loss exploded")


def plain():
    logger = pickle.loads(pickle.dumps(CabooseLogger("plain")))
    logger.log_hyperparams({"early": 1})
    trainer = fit(logger, model := Model(), default_root_dir="root")
    note("plain", {"losses": model.losses, "weights": weights_of(model)})
    note("checkpoint", os.path.relpath(trainer.checkpoint_callback.best_model_path))
    trainer.test(model, loader(3), verbose=False)
    logger.log_metrics(metrics={"sample": "<b>text</b>"}, step=7)
    note("run-is-current", logger.run is caboose.current())
    note("unpickled-name", pickle.loads(pickle.dumps(logger)).run.name)
    fit(False, model := Model())
    note("unlogged-weights", weights_of(model))


def accumulating():
    fit(CabooseLogger("accumulating"), model := Model(), accumulate_grad_batches=3)
    note("accumulating", model.losses)
    fit(CabooseLogger("thinned"), log_every_n_steps=3)


def manual():
    class Manual(Model):
        def training_step(self, batch, index):
            self.optimizers().step()
            return {"loss": self.net(batch).square()}

    (model := Manual()).automatic_optimization = False
    fit(CabooseLogger("manual"), model)


class Drawing(Model):
    """Written for Lightning's TensorBoard logger."""

    def on_fit_start(self):
        self.logger.log_hyperparams(SETTINGS, {"hp/best": 0})

    def on_train_epoch_end(self):
        writer, step = self.logger.experiment, self.global_step
        writer.add_histogram("weights", self.net[1].weight, step)
        writer.add_image("picture", torch.zeros(3, 4, 4), global_step=step)
        writer.add_scalars("pair", {"a": 1.0}, step)
        writer.add_scalar("by-writer", 2.0, step)
        writer.log({"by-run": 3.0}, step)


def experiment():
    saver = pl.callbacks.ModelCheckpoint("drawn", "it")
    fit(CabooseLogger("drawing"), Drawing(), callbacks=[saver], max_epochs=1)
    fit(logger := CabooseLogger("drawing"), Drawing(), ckpt_path="drawn/it.ckpt")
    from torch.utils.tensorboard import SummaryWriter

    calls = [name for name in dir(SummaryWriter) if not name.startswith("_")]
    note("missing-calls", [name for name in calls if not hasattr(logger.experiment, name)])
    note("added-to-run", [name for name in vars(logger.run) if not name.startswith("_")])
    note(
        "unpickled-writer", pickle.loads(pickle.dumps(logger)).experiment.log_dir == logger.experiment.log_dir
    )
    CabooseLogger("hparams-alone").log_hyperparams({"layers": [1, 2]}, 0.5)


def without_tensorboard():
    with mock.patch.dict(sys.modules, {"caboose.integrations.tensorboard": None}), warnings_noted():
        fit(CabooseLogger("no-tensorboard"), Drawing())


class Tunable(Model):
    def __init__(self, lr, batch_size=1):
        super().__init__()
        self.save_hyperparameters("lr", "batch_size")

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.randn(32, 3), batch_size=self.hparams.batch_size)

    val_dataloader = train_dataloader  # the tuner asks for it even with validation off

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


def tuned():
    trainer, model = trainer_with(CabooseLogger("tuned"), limit_val_batches=0), Tunable(0.01)
    tuner = pl.tuner.Tuner(trainer)
    tuner.lr_find(model, num_training=20, early_stop_threshold=None)
    tuner.scale_batch_size(model, max_trials=2)
    trainer.fit(model)
    trainer.test(model, loader(), verbose=False)
    note("tuned", {"hparams": dict(model.hparams), "steps": trainer.global_step})
    finder = pl.callbacks.LearningRateFinder(num_training_steps=20, early_stop_threshold=None)
    trainer_with(CabooseLogger("finder"), limit_val_batches=0, callbacks=[finder]).fit(model := Tunable(0.01))
    note("finder", model.hparams.lr)


def trials():
    search(lambda trial: fit(CabooseLogger("pruned"), Model(fault=lambda: prune(trial))))


def folds():
    logger = CabooseLogger("folds")
    for fold in (1, 2, 3):
        logger.log_hyperparams({"fold": fold})
        fit(logger, Model(width=fold), max_epochs=4 - fold)
    logger.log_hyperparams({"afterwards": True})
    trainer = fit(CabooseLogger("further"), model := Model(), max_epochs=1)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(model, loader())


def branches():
    saver = pl.callbacks.ModelCheckpoint("parent", "{epoch}", save_top_k=-1)
    fit(CabooseLogger("parent"), callbacks=[saver], max_epochs=3)
    fit(CabooseLogger("child"), ckpt_path="parent/epoch=0.ckpt")
    trainer = trainer_with(logger := CabooseLogger(), max_epochs=1)
    trainer.validate(model := Model(), loader(), ckpt_path="parent/epoch=2.ckpt", verbose=False)
    trainer_with(logger, max_epochs=1).fit(model, loader())
    note("fine-tuned", logger.run.name)
    fit(CabooseLogger("afresh"), max_epochs=1)
    fit(CabooseLogger("afresh", resume=False), ckpt_path="parent/epoch=0.ckpt")


def fails_early():
    class OutOfMemory(Model):
        def training_step(self, batch, index):
            crash()

    fit(CabooseLogger("fails-early"))
    with caught(RuntimeError):
        fit(CabooseLogger("fails-early"), OutOfMemory())


def sweep():
    note("sweep", [fit(CabooseLogger(), max_epochs=1).logger.run.name for _ in range(2)])


def scripts_own_runs():
    with caboose.init("given", current=False) as run:
        fit(CabooseLogger(run=run))
    caboose.init("current")
    fit(CabooseLogger())
    caboose.init("after-current")


def faults():
    with caught(RuntimeError):
        fit(logger := CabooseLogger("caught"), Model(fault=crash))
    trainer_with(logger).test(Model(), loader(), verbose=False)
    with caught(SystemExit):
        fit(CabooseLogger("ctrl-c"), Model(fault=lambda: signal.raise_signal(signal.SIGINT)))
    with caught(SystemExit):
        model = Model(fault=lambda: signal.raise_signal(signal.SIGTERM))
        fit(CabooseLogger("sigterm"), model, max_epochs=3)
    with broken_run() as run:
        note("broken-steps", fit(CabooseLogger(run=run)).global_step)


def other_package():
    import pytorch_lightning

    class OtherModel(Steps, pytorch_lightning.LightningModule):
        pass

    (model := OtherModel()).build(None)
    fit(CabooseLogger("other-package"), model, package=pytorch_lightning)


def fabric():
    import lightning

    fabric = lightning.Fabric(accelerator="cpu", loggers=CabooseLogger("fabric"))
    fabric.logger.log_hyperparams({"lr": 0.1})
    fabric.log("loss", torch.tensor(0.5), step=3)


def unnamed_crash():
    saver = pl.callbacks.ModelCheckpoint("saved", "{step}", every_n_train_steps=1, save_top_k=-1)
    logger = CabooseLogger()
    note("unnamed", logger.version)
    fit(logger, Model(fault=crash), callbacks=[saver], max_epochs=3)


def unnamed_resume():
    fit(CabooseLogger(), ckpt_path="saved/step=5.ckpt", max_epochs=3)


def resume_at_epoch_end():
    saver = pl.callbacks.ModelCheckpoint(save_last=True)
    with caught(RuntimeError):
        fit(CabooseLogger("last"), Model(fault=crash), callbacks=[saver])
    fit(CabooseLogger("last"), ckpt_path="last", callbacks=[pl.callbacks.ModelCheckpoint(save_last=True)])


def later_test():
    with caught(RuntimeError):
        fit(
            CabooseLogger("evaluated"),
            Model(fault=crash),
            callbacks=[pl.callbacks.ModelCheckpoint("kept", "it")],
        )
    fit(CabooseLogger("between"), max_epochs=1)
    trainer_with(CabooseLogger()).test(Model(), loader(), ckpt_path="kept/it.ckpt", verbose=False)


def ddp():
    trainer = fit(CabooseLogger(), model := Drawing(), devices=2, strategy="ddp")
    note(f"ddp-{trainer.global_rank}", {"name": trainer.logger.run.name, "losses": model.losses})


def ddp_after_init():
    run = caboose.init(config={"lr": 0.1})
    fit(CabooseLogger(), devices=2, strategy="ddp")
    note(f"after-init-{run.rank}", run.name)


def closing():
    class Closing(Model):
        def on_train_epoch_end(self):
            self.logger.experiment.close()

    fit(CabooseLogger("closing"), Closing())


def forked():
    run = caboose.init("forked", config={"lr": 0.1})
    fit(CabooseLogger(), devices=2, strategy="ddp_fork")
    run.log({"afterwards": 1.0}, step=3)
    run.close(state="interrupted")


def spawned():
    logger = CabooseLogger()
    note("spawned", logger.version)
    fit(logger, devices=2, strategy="ddp_spawn")


if __name__ == "__main__":
    play(globals())
