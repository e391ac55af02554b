import signal
import sys

import torch
from scenarios import SETTINGS, broken_run, caught, note, play, weights_of

import caboose

sys.path.insert(0, f"{sys.prefix}/composer")  # where `make test-all` installs it

# The published torchvision is built for a CUDA torch. Beside a CPU one, it imports only if these exist.
if torch.version.cuda is None:
    for operator in ("nms", "qnms"):
        torch.library.define(f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float iou) -> Tensor")

from composer import Callback, Trainer
from composer.algorithms import GradientClipping
from composer.models import ComposerClassifier
from composer.utils import dist

from caboose.integrations.composer import CabooseLogger


class Watch(Callback):
    def __init__(self, fault=None):
        self.fault, self.losses = fault, []

    def batch_end(self, state, logger):
        self.losses.append(state.total_loss_dict["loss/train/total"])
        if self.fault and state.timestamp.batch == 7:
            self.fault()

    def eval_end(self, state, logger):
        logger.log_table(["source", "prediction"], [["a", "b"]], name="samples")
        logger.log_images(torch.zeros(2, 3, 4, 4), name="pictures")
        logger.log_metrics({})
        logger.log_metrics({"tensor": torch.tensor(0.25), "sample": "<b>text</b>"})


def loader(batches):
    generator = torch.Generator().manual_seed(1)
    rows = torch.utils.data.TensorDataset(
        torch.randn(2 * batches, 3, generator=generator), torch.arange(2 * batches) % 2
    )
    return torch.utils.data.DataLoader(rows, batch_size=2, sampler=dist.get_sampler(rows, shuffle=True))


def trainer_with(logger, watch=None, **options):
    torch.manual_seed(0)
    model = ComposerClassifier(torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(3, 2)), 2)
    return Trainer(
        model=model,
        optimizers=torch.optim.SGD(model.parameters(), lr=0.1),
        train_dataloader=loader(4),
        eval_dataloader=loader(2),
        algorithms=[GradientClipping("norm", 1.0)],
        callbacks=[watch or Watch()],
        loggers=logger,
        **{"max_duration": "2ep", "device": "cpu", "seed": 0, "progress_bar": False, **options},
    )


def crash():
    raise RuntimeError("the loss exploded")


def plain():
    trainer = trainer_with(CabooseLogger(), watch := Watch(), run_name="plain")
    trainer.logger.log_hyperparameters({"lr": 0.1, **SETTINGS})
    trainer.fit()
    note("plain", {"losses": watch.losses, "weights": weights_of(trainer.state.model)})
    trainer.close()
    trainer.engine._close(trainer.state, trainer.logger)  # as at exit
    (trainer := trainer_with(None)).fit()
    note("unlogged-weights", weights_of(trainer.state.model))


def scripts_own_run():
    with caboose.init("current") as run:
        (trainer := trainer_with(CabooseLogger(), max_duration="3ba")).fit()
        trainer.fit(duration="2ba")
        trainer.close()
        run.log({"after": 1.0})
    caboose.init("after-current")


def faults():
    with caught(RuntimeError):
        trainer_with(CabooseLogger("caught"), Watch(crash), save_folder="kept").fit()
    trainer = trainer_with(CabooseLogger("ctrl-c"), Watch(lambda: signal.raise_signal(signal.SIGINT)))
    with caught(SystemExit):
        try:
            trainer.fit()
        finally:
            trainer.close()
    with broken_run() as run:
        (trainer := trainer_with(CabooseLogger(run=run))).fit()
        trainer.close()
    note("broken-steps", trainer.state.timestamp.batch.value)


def folds():
    logger = CabooseLogger("folds")
    for fold in (1, 2, 3):
        trainer = trainer_with(logger, max_duration=f"{4 - fold}ep", seed=fold)
        trainer.fit()
        trainer.close()


def branch():
    trainer_with(CabooseLogger(), run_name="child", load_path="kept/latest-rank0.pt").fit()


def ctrl_c_with_no_close():
    trainer_with(CabooseLogger("no-close"), Watch(lambda: signal.raise_signal(signal.SIGINT))).fit()


def unnamed_crash():
    trainer = trainer_with(logger := CabooseLogger(), Watch(crash), save_folder="saved", save_interval="5ba")
    note("unnamed", logger.run.name)
    trainer.fit()


def unnamed_resume():
    trainer_with(CabooseLogger(), load_path="saved/latest-rank0.pt", max_duration="3ep").fit()


def later_evaluation():
    trainer_with(CabooseLogger("caught"), load_path="kept/latest-rank0.pt").eval()


def ddp():
    dist.initialize_dist("cpu")
    trainer_with(CabooseLogger(), run_name="ddp").fit()


play(globals())
