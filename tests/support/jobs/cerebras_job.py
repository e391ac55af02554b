import gc

import modelzoo_stand_in
import numpy as np
from modelzoo_stand_in import Trainer
from scenarios import broken_run, caught, note, play

import caboose

modelzoo_stand_in.install()

from caboose.integrations.cerebras import CabooseLogger  # noqa: E402


class Frame:
    """As much of a pandas table as the logger reads."""

    columns = ("task", "score")

    def itertuples(self, index):
        return iter([("sums", 0.5)])


def raising(error):
    def on_step(trainer):
        if trainer.global_step == 7:
            raise error

    return on_step


def plain():
    trainer = Trainer("model", CabooseLogger("plain"))
    trainer.fit()
    trainer.log_metrics(sample="<b>text</b>", scores=Frame(), weights=np.ones(3), norm=np.array(2.0))
    Trainer("model", CabooseLogger("thinned"), log_steps=4).fit()


def scripts_own_run():
    with caboose.init("current") as run:
        Trainer("model", CabooseLogger()).fit()
        gc.collect()
        run.log({"after": 1.0})
    caboose.init("after-current")


def faults():
    with caught(RuntimeError):
        Trainer("model", CabooseLogger("caught"), on_step=raising(RuntimeError("the loss exploded"))).fit()
    with caught(KeyboardInterrupt):
        Trainer("model", CabooseLogger("ctrl-c"), on_step=raising(KeyboardInterrupt())).fit()
    with broken_run() as run:
        (trainer := Trainer("model", CabooseLogger(run=run))).fit()
        note("broken-steps", trainer.global_step)
        del trainer
        gc.collect()


def folds():
    logger = CabooseLogger("folds")
    for steps in (12, 8, 4):
        Trainer("model", logger, max_steps=steps).fit()
    Trainer("model", CabooseLogger("child", fork=("plain", 4))).fit(checkpoint_step=4)
    Trainer("twice", logger := CabooseLogger()).fit()
    Trainer("twice", fork := CabooseLogger(fork=(logger.run.name, 4))).fit(checkpoint_step=4)
    note("same-directory", [logger.run.name, fork.run.name])


def wrong_arguments():
    for wrong in {"resume": "yes"}, {"fork": "t5"}, {"name": "t5", "fork": ("t5", 3)}:
        with caught(ValueError):
            CabooseLogger(**wrong)
    with caught(ValueError):
        CabooseLogger(run=caboose.current(), resume=True)


def unnamed_crash():
    trainer = Trainer("out", logger := CabooseLogger(), on_step=raising(RuntimeError("the loss exploded")))
    note("unnamed", logger.run.name)
    trainer.fit()


def unnamed_resume():
    Trainer("out", CabooseLogger(), max_steps=12).fit(checkpoint_step=5)


def later_evaluation():
    trainer = Trainer("model", CabooseLogger("caught"))
    trainer.global_step = 2
    trainer.validate()


play(globals())
