import functools
import threading
from unittest import mock

import keras
import numpy as np
import torch
from scenarios import broken_run, caught, note, play, prune, search, weights_of

import caboose
from caboose.integrations.keras import CabooseCallback

X = np.random.default_rng(0).normal(size=(14, 3)).astype("float32")  # batches of 4, 4, 4 and 2
Y = X.sum(axis=1, keepdims=True)
LOSSES = []


class Model(keras.Sequential):
    def compute_loss(self, *args, training=True, **kwargs):
        loss = super().compute_loss(*args, training=training, **kwargs)
        if training and loss.device.type == "cpu":
            LOSSES.append(loss.item())
        return loss


class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) == (1, 3):
            raise RuntimeError("the loss exploded")


def build(kind=Model, optimizer="sgd", **options):
    keras.utils.set_random_seed(0)
    model = kind([keras.Input((3,)), keras.layers.Dropout(0.1), keras.layers.Dense(1)], name="tiny")
    model.compile(optimizer, "mse", metrics=["mae"], **options)
    return model


def fit(model, *callbacks, epochs=2, **options):
    options = {"batch_size": 4, "validation_data": (X, Y), "verbose": 0, **options}
    return model.fit(X, Y, epochs=epochs, callbacks=list(callbacks), **options).history


def plain():
    threads = set()

    class Spy(CabooseCallback):
        def on_train_batch_end(self, batch, logs=None):
            threads.add(threading.current_thread().name)
            super().on_train_batch_end(batch, logs)

    history = fit(model := build(), callback := Spy("plain"))
    note("plain", {"history": history, "losses": LOSSES[-8:], "weights": weights_of(model)})
    note("threads", sorted(threads))
    note("evaluation", model.evaluate(X, Y, batch_size=4, callbacks=[callback], verbose=0, return_dict=True))
    callback.run.log_text("sample", "<b>text</b>")
    fit(model := build())
    note("unlogged-weights", weights_of(model))


def variants():
    fit(build(steps_per_execution=3), CabooseCallback("executions"))

    class Schedule(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.01

    def batches():
        while True:
            yield X[:4], Y[:4]

    model = build(optimizer=keras.optimizers.SGD(Schedule()))
    model.fit(batches(), steps_per_epoch=3, epochs=2, callbacks=[CabooseCallback("generator")], verbose=0)

    class OwnStep(keras.Sequential):
        def train_step(self, data):
            return {"score": 0.5}

    fit(build(OwnStep), CabooseCallback("own-step"), validation_data=None)


def evaluating_sibling():
    def evaluate(*args):
        model.evaluate(X[:4], Y[:4] + 9, verbose=0)

    sibling = keras.callbacks.LambdaCallback(
        on_epoch_begin=evaluate,
        on_train_batch_end=lambda batch, logs: batch == 1 and evaluate(),
        on_epoch_end=evaluate,
    )
    fit(model := build(), sibling, CabooseCallback("sibling"), epochs=1, validation_data=None)
    note("sibling", LOSSES[-4:])


def compiled():
    with mock.patch("torch.compile", functools.partial(torch.compile, backend="aot_eager")):
        fit(build(keras.Sequential, jit_compile=True), CabooseCallback("compiled"), validation_data=None)


def further_fits():
    fit(model := build(), callback := CabooseCallback("further"), epochs=1)
    model.compile("sgd", "mse")
    fit(model, callback, epochs=1)
    callbacks = [CabooseCallback(), CabooseCallback()]
    for callback in callbacks:
        fit(build(), callback, epochs=1)
    note("sweep", [callback.run.name for callback in callbacks])


def folds():
    callback = CabooseCallback("folds")
    for epochs in (3, 2, 1):
        fit(build(), callback, epochs=epochs)


def declared():
    fit(build(), callback := CabooseCallback("parent"))
    callback.run.close(60)
    fit(build(), CabooseCallback("child", fork=("parent", 4)), epochs=1)
    fit(build(), CabooseCallback("resumed"))
    fit(build(), CabooseCallback("resumed", resume=True), epochs=1)


def by_class():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "categorical_crossentropy", metrics=[keras.metrics.F1Score()])
    labels, callbacks = np.eye(3, dtype="float32")[X.argmax(1)], [CabooseCallback("by-class")]
    history = model.fit(X, labels, batch_size=4, callbacks=callbacks, verbose=0).history
    note("by-class", keras.ops.convert_to_numpy(history["f1_score"][0]).tolist())


def scripts_own_run():
    with caboose.init("current"):
        fit(build(), CabooseCallback())
    caboose.init("after-current")


def faults():
    with caught(RuntimeError):
        fit(model := build(), callback := CabooseCallback("caught"), Crash())
    model.evaluate(X, Y, callbacks=[callback], verbose=0)
    with caught(RuntimeError):
        fit(build(), CabooseCallback("initial-epoch"), Crash())
    with broken_run() as run:
        note("broken-epochs", len(fit(build(), CabooseCallback(run=run))["loss"]))


def trials():
    import optuna

    def pruned(trial, name="pruned"):
        pruning = keras.callbacks.LambdaCallback(on_epoch_end=lambda *args: prune(trial))
        fit(build(), CabooseCallback(name), pruning)

    def in_own_run(trial):
        with caboose.init("pruned-in-with"):
            pruned(trial, None)

    search(in_own_run)
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=-1))
    trial = study.ask()
    with caught(optuna.TrialPruned):
        pruned(trial, "asked")
    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    crashing = CabooseCallback("crashed-trial")
    search(pruned, lambda trial: fit(build(), crashing, Crash()), prune)
    note("optuna-is-patched", "__init__" in vars(optuna.TrialPruned))


def backed_up(*others):
    callback = CabooseCallback()
    try:
        fit(build(), callback, keras.callbacks.BackupAndRestore("backup"), *others, epochs=3)
    finally:
        note("backed-up", callback.run.name)


def backed_up_crash():
    backed_up(Crash())


def initial_epoch():
    fit(build(), CabooseCallback("initial-epoch"), initial_epoch=1, epochs=3)


def later_evaluation():
    build().evaluate(X, Y, callbacks=[CabooseCallback("caught")], verbose=0)


play(globals())
