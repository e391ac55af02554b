import contextlib
import copy
import gc
import io
import os
import pickle
import weakref
from unittest import mock

import torch
from toys import Tagger, arguments, gpt2, scenario, sequences, tokenizer, trainer
from transformers import TrainerCallback
from transformers.integrations import TensorBoardCallback

import caboose
from caboose import _current
from caboose.integrations.transformers import CabooseCallback, _losses


def as_in_a_new_process():
    if run := _current._current.pop(0, None):
        run.close()


class Crash(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 6:
            raise RuntimeError("the node is gone")


@scenario
def stock(name):
    with mock.patch.dict(os.environ, TENSORBOARD_LOGGING_DIR=f"stock-logs/{name}"):
        callbacks = [CabooseCallback(), TensorBoardCallback()]
    args = arguments(name, hub_token="hf_private", include_num_input_tokens_seen="all")
    made = trainer(args, gpt2(), callbacks=callbacks, compute_metrics=lambda predictions: {"score": 0.75})
    made.train()
    made.log({"note": "done", "test_extra": 3})
    callbacks[1].tb_writer.close()


@scenario
def secrets(name):
    model = gpt2()
    model.config.remote = {"api_key": "hf_private", "token": "hf_private", "region": "north"}
    trainer(arguments(name, hub_token="hf_private"), model).evaluate()


@scenario
def uninterrupted(name):
    trainer(arguments(name)).train()


@scenario
def resumed(name):
    """With no name and no log directory given."""
    args = arguments(name, run_name=None, save_strategy="steps", save_steps=4)
    with contextlib.suppress(RuntimeError):
        trainer(args, callbacks=[CabooseCallback(), Crash()]).train()
    as_in_a_new_process()
    trainer(args, callback=(callback := CabooseCallback())).train(resume_from_checkpoint=True)
    return callback.run.name


@scenario
def branch(name):
    parent = arguments("trunk", save_strategy="steps", save_steps=4)
    trainer(parent).train()
    checkpoint = f"{parent.output_dir}/checkpoint-4"
    trainer(arguments(name, max_steps=6, learning_rate=0.5)).train(resume_from_checkpoint=checkpoint)


@scenario
def evaluated_later(name):
    trainer(arguments(name)).train()
    trainer(arguments("in between", max_steps=1)).train()
    trainer(arguments(name, learning_rate=9.0), callback=(callback := CabooseCallback())).evaluate()
    callback.run.close()


@scenario
def crashed(name):
    with contextlib.suppress(RuntimeError):
        trainer(arguments(name), callbacks=[CabooseCallback(), Crash()]).train()


@scenario
def evaluation_cut_short(name):
    class SecondBatchFails(TrainerCallback):
        batches = 0

        def on_prediction_step(self, args, state, control, **kwargs):
            self.batches += 1
            if self.batches == 2:
                raise RuntimeError("out of memory")

    with contextlib.suppress(RuntimeError):
        trainer(arguments(name), callbacks=[CabooseCallback(), SecondBatchFails()]).train()


@scenario
def evaluate_alone(name):
    return trainer(arguments(name)).evaluate()


@scenario
def predict_alone(name):
    return trainer(arguments(name)).predict(sequences(5)).metrics


@scenario
def around_training(name):
    made = trainer(arguments(name, eval_strategy="no"))
    made.evaluate()
    made.train()
    with torch.no_grad():
        made.model.eval()(torch.tensor([[3]]), torch.tensor([[9]]))
    made.evaluate()
    made.predict(sequences(5))


@scenario
def added_late(name):
    made = trainer(arguments(name), callback=None)
    made.add_callback(CabooseCallback())
    made.evaluate()
    made.train()


@scenario
def trained_twice(name):
    made = trainer(arguments(name))
    made.train()
    made.args.max_steps = 4
    made.train()


@scenario
def first_of_two(name):
    model = Tagger()
    first, second = trainer(arguments(name), model), trainer(arguments("second", max_steps=4), model)
    first.train()
    second.train()
    first.predict(sequences(5))


@scenario
def current_run(name):
    caboose.init(name, config={"dataset": "toys"})
    trainer(arguments("unused")).train()
    as_in_a_new_process()


@scenario
def default_place(name):
    with mock.patch.dict(os.environ):
        del os.environ["CABOOSE_LOGDIR"]
        trainer(
            arguments(name, output_dir="job", run_name=None), callback=(callback := CabooseCallback())
        ).train()
        return callback.run.flush(timeout=60)


@scenario
def branch_elsewhere(name):
    """Each output directory has a log directory of its own, and both runs have the same name."""
    with mock.patch.dict(os.environ):
        del os.environ["CABOOSE_LOGDIR"]
        saves = {"save_strategy": "steps", "save_steps": 4}
        for directory, checkpoint in ("first/out", None), ("second/out", "first/out/checkpoint-4"):
            args = arguments(name, output_dir=directory, run_name=None, **saves)
            trainer(args, callback=(callback := CabooseCallback())).train(resume_from_checkpoint=checkpoint)
            assert callback.run.flush(timeout=60)


@scenario
def copies(name):
    made = trainer(arguments(name), callback=(callback := CabooseCallback()))
    made.train()
    model, batch = made.model.eval(), {"input_ids": torch.tensor([[3]]), "labels": torch.tensor([[9]])}
    saved = io.BytesIO()
    torch.save(model, saved)
    saved.seek(0)
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), torch.load(saved, weights_only=False)]
    with torch.no_grad():
        runnable = [
            *twins,
            torch.compile(model, backend="eager", fullgraph=True),
            torch.export.export(model, (), batch).module(),
        ]
        losses = [each(**batch)["loss"].item() for each in (model, *runnable)]
    trainer(arguments("copied callback"), callback=pickle.loads(pickle.dumps(callback))).train()
    report = {
        "losses": losses,
        "hooks": [len(each._forward_hooks) + len(each._forward_hooks_with_kwargs) for each in twins],
        "pickle_needs_caboose": b"caboose" in pickle.dumps(model),
    }
    alive = weakref.ref(callback)
    del made, callback
    gc.collect()
    return {**report, "callback_is_alive": alive() is not None, "hooks_left": len(model._forward_hooks)}


@scenario
def trials(name):
    """As a hyperparameter search marks them."""

    class Trial(TrainerCallback):
        names = iter(["small", "large"])

        def on_train_begin(self, args, state, control, **kwargs):
            state.is_hyper_param_search, state.trial_name = True, next(self.names)

    made = trainer(arguments(name), callbacks=[Trial(), CabooseCallback()])
    made.model_init = lambda: Tagger()
    made.train()
    made.train()


@scenario
def one_run_for_two(name):
    run = caboose.init(name, current=False)
    trainer(arguments("unused"), callback=CabooseCallback(run=run)).train()
    trainer(arguments("unused", max_steps=4), callback=CabooseCallback(run=run)).train()


@scenario
def internal_error(name):
    with mock.patch.object(_losses, "row_of", side_effect=TypeError("a bug")) as broken:
        trainer(arguments(name), gpt2(), processing_class=tokenizer()).train()
    return broken.call_count


@scenario
def no_hooks(name):
    with mock.patch.object(Tagger, "register_forward_hook", side_effect=RuntimeError("not supported")):
        trainer(arguments(name)).train()


@scenario
def pruned(name):
    import optuna

    def pruner():
        return optuna.pruners.ThresholdPruner(upper=-1)

    def objective(trial):
        class Pruning(TrainerCallback):
            def on_evaluate(self, args, state, control, metrics, **kwargs):
                trial.report(metrics["eval_loss"], state.global_step)
                if trial.should_prune():
                    raise optuna.TrialPruned

        trainer(arguments(name), callbacks=[CabooseCallback(), Pruning()]).train()

    study = optuna.create_study(pruner=pruner())
    study.optimize(objective, n_trials=1)
    made = trainer(arguments("search"))
    made.model_init = lambda: Tagger()
    with contextlib.suppress(ValueError):  # no trial is the best, as none is complete
        made.hyperparameter_search(
            lambda trial: {}, n_trials=1, backend="optuna", hp_name=lambda trial: "pruned", pruner=pruner()
        )
    return study.trials[0].state.name


@scenario
def smaller_batches(name):
    class Memory(TrainerCallback):
        """Batches of 4 fail at once, and those of 3 after two steps."""

        def on_step_begin(self, args, state, control, **kwargs):
            if (state.train_batch_size, state.global_step) in ((4, 0), (3, 2)):
                raise RuntimeError("CUDA out of memory.")

    args = arguments(name, auto_find_batch_size=True, per_device_train_batch_size=4)
    made = trainer(args, callbacks=[CabooseCallback(), Memory()])
    made.train()
    return made.state.train_batch_size


@scenario
def smaller_after_resume(name):
    class Memory(TrainerCallback):
        def on_step_begin(self, args, state, control, train_dataloader, **kwargs):
            if train_dataloader.batch_sampler.batch_size == 4:
                raise RuntimeError("CUDA out of memory.")

    args = arguments(
        name, auto_find_batch_size=True, per_device_train_batch_size=4, save_strategy="steps", save_steps=2
    )
    trainer(args).train()
    made = trainer(args, callbacks=[CabooseCallback(), Memory()])
    made.train(resume_from_checkpoint=f"{args.output_dir}/checkpoint-2")
    return made._train_batch_size


@scenario
def run_again(name):
    first = trainer(arguments(name))
    first.train()
    first.predict(sequences(5))
    as_in_a_new_process()
    trainer(arguments(name, learning_rate=0.5, max_steps=6, logging_steps=3, eval_strategy="no")).train()


@scenario
def wrong_arguments(name):
    def refusal(**wrong):
        try:
            CabooseCallback(**wrong)
        except ValueError as error:
            return str(error)

    return [
        refusal(losses="ce"),
        refusal(losses={"ce": "1"}),
        refusal(samples=-1),
        refusal(samples_every=0),
        refusal(max_new_tokens=0),
        refusal(name="../x"),
    ]
