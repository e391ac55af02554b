import sys

import pytest

from caboose._heartbeat.activities import place_of, stack_of

PACKAGES = "/env/lib/python3.11/site-packages"


def place_in(*calls):
    """Of a real stack of these `path:function`, the outermost first."""
    function = lambda: sys._getframe(1)  # noqa: E731
    for call in reversed(calls):
        path, name = call.replace("@", PACKAGES).split(":")
        scope = {"inner": function}
        exec(compile(f"def {name}():\n    return inner()", path, "exec"), scope)
        function = scope[name]
    return place_of(stack_of(function()))


@pytest.mark.parametrize(
    ("calls", "activity", "line"),
    [
        (["a.py:train", "@/torch/utils/data/dataloader.py:__next__", "b.py:__getitem__"], "data", "b.py:2"),
        (
            ["a.py:train", "b.py:evaluate", "@/torch/utils/data/dataloader.py:__next__"],
            "evaluation",
            "b.py:2",
        ),
        (
            ["a.py:evaluate", "b.py:train_epoch", "@/torch/nn/modules/module.py:_call_impl"],
            "forward",
            "b.py:2",
        ),
        (["a.py:train", "@/torch/utils/checkpoint.py:checkpoint"], "computing", "a.py:2"),
        (["a.py:train", "@/transformers/trainer.py:_maybe_log_save_evaluate"], "computing", "a.py:2"),
        (["a.py:train", "a.py:run_batches", "b.py:checkpoint"], "computing", "b.py:2"),
        (["a.py:train", "@/torch/serialization.py:save"], "checkpoint", "a.py:2"),
        (["a.py:train", "@/torch/autograd/graph.py:_engine_run_backward"], "backward", "a.py:2"),
        (["a.py:train", "@/torch/optim/adam.py:step"], "optimizer", "a.py:2"),
        (
            ["@/torch/optim/adam.py:step", "a.py:closure", "@/torch/autograd/__init__.py:backward"],
            "backward",
            "a.py:2",
        ),
        (
            [
                "a.py:train",
                "@/accelerate/data_loader.py:__iter__",
                "@/accelerate/utils/operations.py:send_to_device",
            ],
            "computing",
            "a.py:2",
        ),
        (
            [
                "a.py:train",
                "@/keras/src/trainers/data_adapters/py_dataset_adapter.py:_finite_generator",
                "b.py:__getitem__",
            ],
            "data",
            "b.py:2",
        ),
        (
            ["a.py:train", "@/torch/_inductor/compile_fx.py:run", f"/cache/xy/c{'x' * 51}.py:call"],
            "computing",
            "a.py:2",
        ),
        (["a.py:train", "<eval_with_key>.3:forward"], "computing", "a.py:2"),
    ],
)
def test_a_stack_has_its_outermost_activity_and_the_users_innermost_line(calls, activity, line):
    assert place_in(*calls)[:2] == (activity, line)


def test_the_call_is_the_innermost_that_a_user_would_know():
    calls = (
        "a.py:train",
        "@/torch/autograd/__init__.py:backward",
        "@/torch/autograd/graph.py:_engine_run_backward",
    )
    assert place_in(*calls)[2] == "backward"


def test_a_line_that_copies_a_batch_to_a_device_is_not_data():
    class Batch:
        to = staticmethod(sys._getframe)

    def get_batch():
        loading = stack_of(sys._getframe())
        return loading, stack_of(Batch.to())

    assert [place_of(stack[:1])[0] for stack in get_batch()] == ["data", "computing"]


def test_the_collectors_time_is_counted_and_a_signal_during_a_collection_still_arrives(lab):
    lab.train("""
        import gc
        from caboose._heartbeat.collector_time import CollectorTimer
        kept = [[number] for number in range(1_000_000)]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        timer, began = CollectorTimer(), time.monotonic()
        timer.seconds_in(1)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            gc.collect()
            time.sleep(20)
        except KeyboardInterrupt:
            assert 0.005 < timer.seconds_in(100) <= time.monotonic() - began
        else:
            sys.exit("the signal was lost")
    """)


def test_very_frequent_collections_are_timed_in_one_period_of_eight(lab):
    lab.train("""
        import gc
        from caboose._heartbeat.collector_time import CollectorTimer
        timer, timed = CollectorTimer(), []
        for period in range(16):
            for _ in range(5000):
                gc.collect(0)
            seconds = timer.seconds_in(1)
            timed.append(len(gc.callbacks))
        assert timed == [*[0] * 7, 1] * 2 and seconds > 0
    """)


@pytest.mark.parametrize("setting", ["", "0"])
def test_one_variable_turns_the_sampling_off(lab, setting):
    lab.train(
        f"""
        reads = []
        sys.addaudithook(lambda event, _: event == "sys._current_frames" and reads.append(event))
        run = caboose.init("r")
        for _ in range(3):
            assert run.flush(60)
            time.sleep(0.2)
        assert bool(reads) == ({setting == ""} and getattr(sys, "_is_gil_enabled", lambda: True)())
        """,
        {"CABOOSE_PROFILE": setting},
    )


def test_sampling_survives_collections_forks_imports_and_threads_and_keeps_no_frame_alive(lab):
    lab.train("""
        import gc, importlib, threading, weakref
        from caboose._heartbeat import profiler
        profiler.SAMPLE_SECONDS = 0.0005
        sys.setswitchinterval(1e-5)
        gc.set_threshold(1)
        class Cycle:
            def __init__(self): self.own = self, threading.local()
            def __del__(self): time.sleep(0)
        class Batch: pass
        def step(depth):
            batch = Batch()
            Cycle()
            return step(depth - 1) if depth else weakref.ref(batch)
        run, end = caboose.init("r"), time.monotonic() + 2
        batches = []
        while time.monotonic() < end:
            batches.append(step(20))
            run.log({"x": 1})
            sys.modules.pop("colorsys", None); importlib.import_module("colorsys")
            if len(batches) % 50 == 1:
                os.waitpid(os.fork() or os._exit(0), 0)
        assert run.close(60) and gc.isenabled() and not any(each() for each in batches)
    """)
