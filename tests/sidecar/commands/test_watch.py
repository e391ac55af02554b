import re
import signal

import pytest
import yaml

from caboose_sidecar.commands.watch.bars import bars
from caboose_sidecar.query.main_tags import main_tags
from support.lab import CABOOSE, eventually
from support.terminal import Terminal

WATCH = ("watch", "--interval", 0.1)
ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b31m\u202e{bar}"
CONFIG = {"lr": 0.0003, "model": {"layers": [2, 4]}, "answer": "no", "note": f"one\ntwo {ESCAPES}"}


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(f"""
        with caboose.init("done", config={CONFIG!r}) as run:
            for step in range(1, 65):
                run.log({{"loss": 2.3023, "accuracy": 0.5, "lr": 3e-4}}, step=step)
                run.progress(step, total=64, epoch=1)
            run.progress(8, total=8, phase="Validation")
            run.log({{"val/loss": 2.5}})
        with caboose.init("no-progress") as run:
            run.log({{"reward": 3}}, step=41)
        with caboose.init("no-total") as run:
            run.progress(7)
        with caboose.init("ranks", rank=0, world_size=2) as run:
            run.progress(3, total=9)
        with caboose.init("ranks", rank=1, world_size=2) as run:
            run.progress(5, total=9)
        for number in range(10):
            caboose.init(f"newer-{{number}}").close(60)
    """)
    return daemon


def hear_until(process, part):
    while part not in (line := process.stdout.readline()):
        assert line, f"it ended without {part!r}; stderr: {process.said}"
    return line


def test_piped_output_is_the_config_as_yaml_then_plain_bars_then_the_outcome(shared_lab, daemon):
    assert "done" not in [run["name"] for run in daemon.get("/status")["runs"]]  # too old for that

    output = shared_lab.cli(*WATCH, "done").output

    config, rest = output.split("Hardware: ")
    assert yaml.safe_load(config) == CONFIG
    _, training, validation, outcome = rest.splitlines()
    assert re.fullmatch(r"Epoch 1: 100%\|█+\| 64/64 \[\d\d:\d\d<00:00, [\d.?]+it/s, loss=2.3023]", training)
    assert re.fullmatch(r"Validation: 100%\|█+\| 8/8 \[val/loss=2.5000]", validation)
    assert outcome == "Run done finished at step 64"
    assert output.replace("\n", "").isprintable()


def test_chosen_metrics_replace_the_loss_and_a_misspelt_one_gets_near_matches(shared_lab, daemon):
    output = shared_lab.cli(*WATCH, "done", "-m", "lr", "-m", "acuracy").output
    assert "it/s, lr=3.000e-04, acuracy=?]" in output and "loss=" not in output
    assert output.count("near matches: 'accuracy'") == 1


@pytest.mark.parametrize(
    ("name", "bar"),
    [
        ("no-progress", r"Training: 41it \[.*, reward=3]"),
        ("no-total", r"Training: 7it \[\d\d:\d\d, \?it/s]"),
        ("ranks", r"Training:  33%\|.*\| 3/9 .*"),
    ],
)
def test_the_bar_has_rank_0s_count_with_whatever_else_is_known(shared_lab, daemon, name, bar):
    assert re.search(f"^{bar}$", shared_lab.cli(*WATCH, name).output, re.MULTILINE)


def test_an_ascii_pipe_gets_ascii_bars(shared_lab, daemon):
    assert "100%|##########|" in shared_lab.cli(*WATCH, "done", env={"PYTHONIOENCODING": "ascii"}).output


def test_with_no_name_and_no_live_run_the_latest_is_shown(shared_lab, daemon):
    shared_lab.train("caboose.init('latest').close(60)")
    assert shared_lab.cli(*WATCH).output.endswith("Run latest finished\n")


def test_a_terminal_has_its_bars_redrawn_in_place_below_config_and_alerts(shared_lab, daemon):
    trainer = shared_lab.start("""
        with caboose.init("live", config={"lr": 0.1}) as run:
            for step, loss in ((16, 4.5), (32, float("nan")), (64, 1.25)):
                run.log({"loss": loss}, step=step)
                run.progress(step, total=64, epoch=1)
                run.progress(step // 8, total=8, phase="validation")
                assert run.flush(60)
                tell()
                wait()
    """)
    trainer.hear()
    with Terminal(shared_lab, *WATCH) as terminal:
        assert "16/64" in terminal.await_line("loss=4.5000")
        trainer.tell()
        assert "32/64" in terminal.await_line("loss=nan")
        terminal.await_line("(non_finite)")
        trainer.finish()
        lines = terminal.finish()

    assert lines[1] == "lr: 0.1" and lines[2].startswith("Alert at ")
    starts = [
        "Epoch 1: 100%|██████████",
        "Validation: 100%|██████████",
        "Hardware: cpu ",
        "Run live finished",
    ]
    for start in starts:
        assert sum(line.startswith(start[:9]) for line in lines) == 1
    assert all(map(str.startswith, lines[-4:], starts)), lines
    assert sum("(non_finite)" in line for line in lines) == 1


def test_a_terminal_has_a_small_curve_with_the_spike_in_its_place(shared_lab, daemon):
    shared_lab.train("""
        with caboose.init("spiky") as run:
            for step in range(4001): run.log({"loss": 500 if step == 1000 else 1}, step=step)
    """)
    with Terminal(shared_lab, *WATCH, "spiky") as terminal:
        lines = terminal.finish()
    top, *lower = lines[lines.index("loss by step") + 1 :][:5]
    assert top.startswith("500 ┤") and len(top[5:].strip()) == 1 and lower[-1].startswith("  1 ┤")
    assert len(top[5:]) / len(lower[-1][5:]) == pytest.approx(0.25, abs=0.03)


def test_a_narrow_terminal_keeps_every_metric_and_ctrl_c_leaves_it_tidy(shared_lab, daemon):
    tags = [f"a_rather_long_name/{number}" for number in range(4)]
    trainer = shared_lab.start(f"""
        run = caboose.init("narrow")
        run.log(dict.fromkeys({tags}, 1), step=1)
        run.progress(1, total=2, phase="訓練" * 30)
        wait()
    """)
    with Terminal(shared_lab, *WATCH, "narrow", *(f"-m{tag}" for tag in tags), columns=50) as terminal:
        terminal.await_line("訓練")
        terminal.await_line(f"{tags[-1]}=1")
        terminal.process.send_signal(signal.SIGINT)
        screen = "\n".join(terminal.finish(130))
    trainer.finish()
    assert [screen.count(f"{tag}=1") for tag in tags] == [1] * 4
    assert screen.count("訓") == 30 and "Traceback" not in screen


def test_escapes_that_a_run_logged_stay_text_on_a_terminal(shared_lab, daemon):
    shared_lab.train(f"""
        run = caboose.init("escapes", config={{{ESCAPES!r}: {ESCAPES!r}}})
        run.log({{{ESCAPES!r}: float("inf")}}, step=1)
        run.progress(1, total=2, phase={ESCAPES!r})
        assert run.close(60, state="failed", reason={ESCAPES!r})
    """)
    with Terminal(shared_lab, *WATCH, "escapes", columns=200) as terminal:
        lines = terminal.finish(1)

    shown = r"\x1b[2J\x1b]0;title\x07\x9b31m\u202e{bar}"
    assert lines[-1] == f"Run escapes failed at step 1: {shown}"
    assert any(line.startswith(shown) and line.endswith(f"{shown}=inf]") for line in lines)
    assert re.sub(r"\x1b\[(J|A|0m|31m)|[\r\n]", "", terminal.raw.decode()).isprintable()


def test_a_closed_pipe_ends_it_quietly(shared_lab, daemon):
    trainer = shared_lab.start("run = caboose.init('piped'); run.progress(1); wait(); run.progress(2)")
    watch = shared_lab.spawn([*CABOOSE, *WATCH, "piped"])
    hear_until(watch, "Training: 1it")
    watch.stdout.close()
    trainer.finish()
    assert (watch.wait(), watch.said) == (1, "")


def test_a_stall_and_the_attempt_that_takes_over_are_followed(lab):
    lab.serve("--stall-after", 0.5)
    lab.start("run = caboose.init('r', config={'lr': 1}); run.progress(70, total=100); wait()")
    watch = lab.spawn([*CABOOSE, *WATCH])
    hear_until(watch, "Stalled: ")

    lab.train("""
        with caboose.init("r", config={"lr": 2}, resume_step=50) as run:
            run.progress(51, total=100)
    """)

    output = watch.finish().output
    assert "# config changed\nlr: 2\n" in output
    assert re.search(r"A new attempt has started.*51/100 \[\d\d:\d\d<\?, \?it/s]", output, re.DOTALL)


def test_it_waits_for_daemon_and_run_rides_out_a_restart_and_reports_a_kill(lab):
    watch = lab.spawn([*CABOOSE, *WATCH, "late"])
    hear_until(watch, "Waiting: no daemon serves")
    daemon = lab.serve("--address", lab.address)
    hear_until(watch, "Waiting: no run 'late'")
    trainer = lab.start(f"""
        run = caboose.init("late", address={lab.address!r})
        for step in (1, 2):
            run.progress(step, total=4)
            wait()
    """)
    hear_until(watch, "1/4")

    daemon.process.sigkill()
    hear_until(watch, "Waiting: no daemon serves")
    trainer.tell()
    daemon = lab.serve("--address", lab.address)
    hear_until(watch, "2/4")
    trainer.sigkill()

    assert eventually(lambda: daemon.get("/api/v1/alerts", kind="killed")["alerts"])
    assert watch.finish(1).output.endswith("Run late was killed at step 2\n")
    assert watch.output.count("(killed)") == 1 and watch.said == ""


def rank_at(step, total, phase="train", **pace):
    progress = {phase: {"step": step, "total": total, "epoch": None}}
    known = {"step": None, "started": 100.0, "progress": progress, "progress_times": {phase: 114.0}}
    return known | {"step_seconds": None, "eta_seconds": None} | pace


def test_a_bar_has_the_daemons_pace_and_claims_none_of_its_own():
    assert bars(rank_at(920, 1000), {}, 10)[0].endswith("920/1000 [00:14<?, ?it/s]")
    paced = rank_at(920, 1000, step_seconds=0.2, eta_seconds=75)
    assert bars(paced, {}, 10)[0].endswith("920/1000 [00:14<01:15, 5.00it/s]")


@pytest.mark.parametrize(("step", "total"), [(5, 0), (5, 4), (-5, 10), (5, -1)])
def test_a_total_that_cannot_be_right_leaves_a_plain_count(step, total):
    assert bars(rank_at(step, total, "eval"), {}, 10) == [f"Evaluation: {step}it"]


@pytest.mark.parametrize(
    ("tags", "chosen"),
    [
        (["loss/ce", "loss/total", "eval/loss/ce", "eval/loss/total"], ["loss/total", "eval/loss/total"]),
        (["lr", "kl_loss", "trainer/loss", "val_loss"], ["trainer/loss", "val_loss"]),
        (["test_loss", "val/total_loss", "return"], ["return", "val/total_loss"]),
        (["lr", "value_loss"], ["value_loss"]),
        (["hardware/cpu/percent"], []),
    ],
)
def test_the_default_metrics_are_the_whole_losses(tags, chosen):
    assert main_tags(tags).main == chosen


def test_a_metric_whose_steps_begin_again_with_each_epoch_shows_its_latest_value(lab):
    lab.serve()
    trainer = lab.start("""
        run = caboose.init("r")
        for epoch, batches in enumerate([9, 3]):
            for batch in range(batches):
                run.progress(batch, total=9, epoch=epoch)
                run.log({"loss": 100 * epoch + batch}, step=batch)
            wait()
        raise RuntimeError("CUDA error\\nCompile with DSA")
    """)
    watcher = lab.spawn([*CABOOSE, *WATCH, "r"])
    hear_until(watcher, "loss=8]")
    trainer.tell()
    trainer.finish(1)
    for output in (watcher.finish(1).output, lab.cli(*WATCH, "r", code=1).output):
        assert output.endswith("Run r failed at step 2: RuntimeError: CUDA error\n")
        assert re.findall(r"loss=(\d+)]", output)[-1] == "102"
