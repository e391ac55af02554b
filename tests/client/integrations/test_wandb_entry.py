import io
import json
import signal
import struct
import textwrap
import urllib.request
import wave

import pytest

from support.offline_wandb import offline, records_of

ENTRY = "from caboose.integrations import wandb\n"
RANDOM_CALLS = """
import json, random
for seed in range(6):
    draw, seen = random.Random(seed), []
    run = wandb.init(project="p", id=f"seed{seed}", config={"a": 0, "deep": {"x": 1}})
    run.define_metric("a", summary=draw.choice(["min", "max,mean", "first", "last", "none"]))
    run.define_metric("b*", summary="max")
    for call in range(150):
        key, value = draw.choice("abc"), draw.choice([1, 2, {"y": 2}])
        if (kind := draw.random()) < 0.8:
            step = draw.choice([None, None, run.step, run.step + 1, run.step + 3])
            commit = draw.choice([None, None, True, False])
            wandb.log({key: call} if kind < 0.7 else {}, step=step, commit=commit)
        else:
            try:
                draw.choice([
                    lambda: wandb.config.update({key: value, "deep": value}, allow_val_change=True),
                    lambda: wandb.config.update({key: value}),
                    lambda: wandb.config.setdefaults({key * 2: value}),
                    lambda: setattr(wandb.config, key, value),
                ])()
            except Exception:
                assert wandb.__name__ == "wandb"
        seen.append([run.step, dict(wandb.config)])
        if call % 30 == 0:
            summary = run.summary._as_dict()
            seen[-1].append({key: summary.get(key) for key in ("a", "b", "c", "_step")})
    wandb.finish()
    print(json.dumps(seen))
"""
CONFIGS = """
import dataclasses, enum, json, pathlib, numpy
@dataclasses.dataclass
class Model:
    sizes: tuple = (1, 2)
    path: pathlib.Path = pathlib.Path("a")
class Kind(enum.Enum):
    ADAM = 1
class Plain:
    def __init__(self): self.lr, self.private = 2, "x"
pathlib.Path("config-defaults.yaml").write_text("lr: {value: 5}\\nwidth: {value: 8, desc: d}")
odd = {"--lr": 1, "model": Model(), "kind": Kind.ADAM, "_hidden": 1, "f": json.dumps, "n": numpy.arange(2)}
for number, arguments in enumerate([
    dict(config=odd | {"private": "x"}, config_exclude_keys=["private"]),
    dict(config=Plain(), config_include_keys=["lr"], settings=wandb.Settings(run_name="named")),
]):
    with wandb.init(project="p", entity="e", id=f"config{number}", **arguments) as run:
        run.config.update({"--later": pathlib.Path("b")})
        print(json.dumps([dict(run.config), run.path, run.offline, run.settings.mode, run.settings.run_id]))
assert len({wandb.sdk.lib.runid.generate_id(), wandb.sdk.lib.runid.generate_id()}) == 2
counted = wandb.Histogram([1, 2, 2, 5], num_bins=2)
table = wandb.Table(columns=["a"], data=[[1], [2]])
table.add_computed_columns(lambda index, row: {"b": row["a"] * 2})
image = wandb.Image(numpy.full((2, 3, 3), (200, 0, 0), "u1"), mode="L").image
print(json.dumps([counted.bins, counted.histogram, table.columns, table.data, list(image.tobytes())]))
"""


def train(lab, source, **options):
    return lab.train(ENTRY + textwrap.dedent(source), **options)


@pytest.mark.framework
def test_steps_summary_and_config_are_those_of_the_real_sdk(lab):
    daemon = lab.serve()
    quiet = "import wandb\nwandb.setup(wandb.Settings(x_disable_stats=True, x_disable_meta=True))\n"
    theirs = lab.train(quiet + RANDOM_CALLS + CONFIGS, offline(lab.root / "real")).output.splitlines()
    (lab.root / "config-defaults.yaml").unlink()
    source = RANDOM_CALLS + CONFIGS + "assert 'wandb' not in sys.modules"
    ours = train(lab, source, env={"WANDB_MODE": "offline"}).output.splitlines()
    assert len(ours) == 9 and list(map(json.loads, ours)) == list(map(json.loads, theirs))
    assert daemon.run("p/config1")["config"] == {"lr": 2, "width": 8, "later": "b"}
    assert not any(b"private" in path.read_bytes() for path in lab.event_files("p/config0"))
    for seed, seen in enumerate(ours[:6]):
        [path] = lab.root.rglob(f"run-seed{seed}.wandb")
        rows = [
            {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
            for record in records_of(path)
        ]
        for key in "abc":
            assert dict(daemon.scalars(f"p/seed{seed}", key)) == {
                row["_step"]: row[key] for row in rows if key in row
            }
        assert daemon.run(f"p/seed{seed}")["config"] == json.loads(seen)[-1][1]


@pytest.mark.framework
def test_every_name_that_the_real_sdk_exports_is_here_and_no_other_pretends_to_be(lab):
    source = """
        import wandb as real
        assert [name for name in real.__all__ if not hasattr(wandb, name)] == []
        run = wandb.init(mode="disabled")
        tell(sorted(name for name in dir(real.Run) if name[0] != "_" and not hasattr(run, name)))
        assert not (hasattr(wandb, "nothing") or hasattr(run, "nothing") or hasattr(run.settings, "nothing"))
    """
    missing = train(lab, source, env=offline(lab.root / "real")).output.strip()
    assert missing == "['config_static', 'status', 'to_html']"


def test_a_typical_script(lab):
    daemon = lab.serve()
    trainer = train(
        lab,
        """
        import argparse, numpy as np
        wandb.login(key="x")
        wandb.log({"early": 1})
        run = wandb.init(project="p", entity="e", name="try", group="g", job_type="train",
                         tags=["a", "b"], notes="n", config=argparse.Namespace(lr=0.1),
                         settings=wandb.Settings(start_method="fork"))
        assert wandb.init() is run is wandb.run and wandb.config.lr == 0.1
        assert not hasattr(wandb.config, "nothing")
        run._label(repo="x"); run.get_url(); wandb.watch(object())
        wandb.define_metric("eval/*", step_metric="epoch")
        wandb.log({"loss": 2}, commit=False)
        assert "loss" not in wandb.summary
        wandb.log(data={"epoch": 7, "eval": {"acc": 0.5}, "video": wandb.Video("x.mp4"), "none": None})
        table = wandb.Table(columns=["a", "b"]); table.add_data(1, "x")
        image, bins = wandb.Image(np.zeros((2, 2))), wandb.Histogram(np_histogram=([1, 2], [0, 1, 2]))
        wandb.log({"t": table, "i": [image] * 2, "h": bins}, step=5)
        wandb.log({"loss": 1}, step=3)
        run.summary["best"] = 0.9; run.summary.loss = 0.1
        for _ in range(2):
            artifact = wandb.Artifact("m", type="model"); artifact.add_file("x")
            run.log_artifact(artifact).wait()
        wandb.finish(exit_code=1, quiet=True); wandb.finish()
        assert wandb.run is None and run.step == 5
        tell(run.id)
    """,
    )
    name = f"p/{trainer.output.strip()}"
    assert name.startswith("p/try-")
    assert [each.split()[2] for each in trainer.warnings] == ["is", "watch", "Video", "Artifact"]
    run, tags = daemon.run(name), daemon.tags(name)
    assert (run["state"], run["config"], run["dropped"]) == ("failed", {"lr": 0.1}, {})
    assert run["labels"] == {
        "name": "try",
        "group": "g",
        "job_type": "train",
        "tags": ["a", "b"],
        "notes": "n",
    }
    assert [
        len(daemon.get("/api/v1/runs", where=each)["runs"]) for each in ("tags=b", "group=g", "group=h")
    ] == [1, 1, 0]
    assert (daemon.scalars(name, "loss"), tags["axes"]) == ([(0, 2), (3, 1)], {"eval/acc": "epoch"})
    assert (daemon.scalars(name, "best"), daemon.scalars(name, "summary/loss")) == ([(5, 0.9)], [(5, 0.1)])
    assert daemon.texts(name, "t") == [(5, {"columns": ["a", "b"], "rows": [[1, "x"]]})]
    assert daemon.get("/api/v1/images", run=name, tag="i")["steps"] == [5, 5]
    assert daemon.get("/api/v1/histograms", run=name, tag="h")["values"] == [
        {"edges": [0, 1, 2], "counts": [1, 2]}
    ]


@pytest.mark.framework
def test_figures_data_frames_and_what_scripts_read_back(lab):
    daemon = lab.serve()
    trainer = train(
        lab,
        """
        import matplotlib.figure, pandas, pathlib
        pathlib.Path("config.yaml").write_text("lr: {value: 0.1}")
        run = wandb.init(None, "p", ".", id="r", config="config.yaml")
        assert wandb.config._items == {"lr": 0.1} and run.start_time <= time.time() and wandb.__version__
        try: raise KeyError
        except (wandb.Error, wandb.errors.CommError): die()
        except KeyError: pass
        def typed(run: wandb.sdk.wandb_run.Run | None, artifact: wandb.Artifact | None): pass
        assert wandb.Artifact("m", "model").name + ":latest" == "m:latest"
        wandb.errors.term.termlog("text")
        wandb.alert("title", "text", wandb.AlertLevel.WARN)

        figure = matplotlib.figure.Figure()
        figure.subplots().plot([1, 2])
        drawn = wandb.Image(figure)
        figure.clear()
        frame = pandas.DataFrame({"a": [1, 2]})
        wandb.log({"plots": [drawn, wandb.Image(figure)], "frame": frame})
        assert wandb.Table(dataframe=frame).get_dataframe().equals(frame)
        assert wandb.Table(dataframe=frame).get_column("a") == [1, 2]
    """,
    )
    assert not any("internal error" in each for each in trainer.warnings)
    assert daemon.texts("p/r", "frame") == [(0, {"columns": ["a"], "rows": [[1], [2]]})]
    images = daemon.get("/api/v1/images", run="p/r", tag="plots")["values"]
    drawn, blank = (urllib.request.urlopen(daemon.url + each["url"]).read() for each in images)
    assert drawn != blank


@pytest.mark.framework
def test_an_argument_is_honoured_or_warns_once_and_no_stand_in_is_stored(lab):
    daemon = lab.serve()
    trainer = train(
        lab,
        """
        import copy, pickle, numpy as np, torch
        dim, tangle = np.full((2, 2), 9.0), {}
        for _ in range(12): tangle = {"a": tangle, "b": tangle}
        for _ in range(2):
            run = wandb.init(project="p", id="r", save_code=True, monitor_gym=False, reinit=False,
                             settings=wandb.Settings(disable_git=True, silent=True))
            run.define_metric("acc", hidden=True, summary="max")
            run.define_metric("eval.loss", summary="best", goal="minimize")
            run.config.update({"video": wandb.Video("x"), "tangle": tangle})
            table = wandb.Table(["i", "v"], [[wandb.Image(dim, caption="c"), wandb.Video("x")]])
            wandb.log({"t": table, "h": wandb.Histogram(torch.arange(4), num_bins=3)}, sync=True)
            wandb.log({"i": wandb.Image(dim, masks={"m": 1}), "plot": wandb.plot.bar(table, "i", "v")})
        assert wandb.Image(dim, normalize=False).image.tobytes() == bytes([9] * 4)
        assert wandb.Image(torch.full((1, 2, 2), 300.0), normalize=False).image.tobytes() == bytes([255] * 4)
        for loss in (2, 1, 3): wandb.log({"eval": {"loss": torch.tensor(loss)}})
        assert run.summary["eval"]["loss"].min == 1
        run.summary["eval"]["note"] = 4
        assert run.summary["eval"] == {"loss": {"min": 1}, "note": 4}
        assert pickle.loads(pickle.dumps(run)).summary["_step"] == copy.deepcopy(run).summary["_step"] == 6
        for read in (lambda: run.use_artifact("data").download(), lambda: wandb.restore("model.pt")):
            try: read(); die()
            except wandb.CommError as error: assert "keeps no files" in str(error)
    """,
    )
    assert [each.partition("wandb's ")[2].partition(" is ")[0] for each in trainer.warnings] == [
        *("init(disable_git=)", "save_code", "define_metric(hidden=)", "Video", "log(sync=)"),
        *("media in a Table", "Image(masks=)", "plot", "Artifact"),
    ]
    run = daemon.run("p/r")
    assert (run["config"]["video"], run["dropped"]) == (None, {})
    assert daemon.texts("p/r", "t")[0] == (0, {"columns": ["i", "v"], "rows": [["c", None]]})
    assert daemon.get("/api/v1/histograms", run="p/r", tag="h")["values"][0]["counts"] == [1, 1, 2]
    assert daemon.scalars("p/r", "summary/eval/note") == [(6, 4)]
    stored = b"".join(path.read_bytes() for path in lab.event_files("p/r"))
    assert b'{"acc":"max"}' in stored and b'{"eval.loss":"min"}' in stored


def wav_file(encoding, width, samples):
    """Two channels at 8 kHz, behind a chunk of an odd length."""
    layout = struct.pack("<HHIIHH", encoding, 2, 8000, 16000 * width, 2 * width, 8 * width)
    chunks = b"LIST\1\0\0\0x\0fmt \x10\0\0\0" + layout + b"data" + struct.pack("<I", len(samples)) + samples
    return b"RIFF" + struct.pack("<I", 4 + len(chunks)) + b"WAVE" + chunks


def test_audio_from_arrays_and_wav_files_is_served_and_any_other_is_counted(lab):
    daemon = lab.serve()
    samples = [0, 8192, -8192, 4096, 256, -256]
    files = {
        "8": wav_file(1, 1, bytes(128 + each // 256 for each in samples)),
        "16": wav_file(1, 2, struct.pack("<6h", *samples)),
        "24": wav_file(1, 3, b"".join((each << 8).to_bytes(3, "little", signed=True) for each in samples)),
        "float": wav_file(3, 4, struct.pack("<6f", *(each / 32767 for each in samples))),
        "mp3": b"ID3" + bytes(99),
        "cut": wav_file(1, 2, b"")[:30],
    }
    for name, content in files.items():
        (lab.root / name).write_bytes(content)
    source = f"""
        import numpy as np
        wandb.init(project="p", id="r")
        array = np.reshape({samples}, (3, 2)) / 32767
        sounds = {{name: wandb.Audio(name) for name in {[*files, "absent"]}}}
        sounds |= {{"array": [wandb.Audio(array, 8000, "said")], "no rate": wandb.Audio(array)}}
        array[:] = 0
        wandb.log(sounds)
    """
    assert len(train(lab, source).warnings) == daemon.run("p/r")["dropped"]["unsupported_value"] == 4
    for tag in ("8", "16", "24", "float", "array"):
        [sound] = daemon.get("/api/v1/audio", run="p/r", tag=tag)["values"]
        with wave.open(io.BytesIO(urllib.request.urlopen(daemon.url + sound["url"]).read())) as file:
            assert (file.getframerate(), file.getnchannels()) == (8000, 2)
            assert list(struct.unpack("<6h", file.readframes(3))) == samples
    assert sound["caption"] == "said"


def test_each_seed_and_each_forked_child_has_a_run_of_its_own(lab):
    daemon = lab.serve()
    trainer = train(
        lab,
        """
        import multiprocessing
        def trial(seed):
            run = wandb.init(project="p")
            wandb.config.seed = seed
            wandb.log({"score": seed}); caboose.log({"direct": seed})
            return run
        first, *_ = map(trial, range(3))
        child = multiprocessing.get_context("fork").Process(target=trial, args=[3])
        child.start(); child.join()
        wandb.log({"score": 2}); first.log({"score": 0})
    """,
    )
    names = {run["config"]["seed"]: run["name"] for run in daemon.get("/api/v1/runs")["runs"]}
    assert sorted(names) == [0, 1, 2, 3] and trainer.warnings == []
    for seed, name in names.items():
        daemon.await_state(name, "finished")
        assert [value for _, value in daemon.scalars(name, "score")] == [seed] * (1 if seed % 2 else 2)
        assert daemon.scalars(name, "direct") == [(0, seed)]


@pytest.mark.framework
def test_sync_tensorboard_gives_one_run_with_the_config_and_the_curves(lab):
    daemon = lab.serve()
    trainer = train(
        lab,
        """
        wandb.init(project="p", id="r", config={"lr": 1}, sync_tensorboard=True)
        from caboose.integrations.tensorboard import SummaryWriter
        with SummaryWriter("runs/train") as train, SummaryWriter("runs/val") as val:
            for step in (10, 20):
                train.add_scalar("loss", 1.0, step); val.add_scalar("loss", 2.0, step)
            train.add_scalars("pair", {"a": 3}, 20); val.add_text("note", "x", 20)
        assert os.path.isdir("runs/train")
        wandb.log({"test": 4}); wandb.finish(exit_code=1)
        print("first", file=sys.stderr)
        wandb.init(project="p", id="unsynced", sync_tensorboard=True)
    """,
    )
    assert (
        len(trainer.warnings) == 1 and "sync_tensorboard takes only" in trainer.said.partition("first\n")[2]
    )
    assert {run["name"] for run in daemon.get("/api/v1/runs")["runs"]} == {"p/r", "p/unsynced"}
    assert (daemon.run("p/r")["config"], daemon.run("p/r")["state"]) == ({"lr": 1}, "failed")
    assert [daemon.scalars("p/r", tag) for tag in ("loss", "val/loss", "pair_a/pair", "test")] == [
        [(10, 1), (20, 1)],
        [(10, 2), (20, 2)],
        [(20, 3)],
        [(0, 4)],
    ]
    assert daemon.texts("p/r", "val/note/text_summary") == [(20, "x")]


FIRST = """
    run = wandb.init(project="p", config={"lr": 1, "api_key": "secret"}, resume=os.environ.get("RESUME"))
    for step in range(3): wandb.log({"loss": step})
    run.summary["best"] = 5
    tell(run.id); die()
"""
SECOND = """
    run = wandb.init(project="p", id=os.environ.get("ID"), resume=os.environ["RESUME"])
    tell(json.dumps([run.id, run.resumed, run.step, dict(run.config), dict(run.summary)]))
    wandb.log({"loss": 9})
"""


def second(lab, **variables):
    trainer = train(lab, "\n    import json" + SECOND, env=variables)
    return json.loads(trainer.output), trainer.warnings


@pytest.mark.parametrize("variables", [{}, {"CABOOSE_RUN": "elsewhere"}])
def test_a_killed_run_continues_from_what_its_journal_holds(lab, variables):
    address = {"CABOOSE_ADDRESS": lab.address}
    id = train(lab, FIRST, env=address | variables, code=-signal.SIGKILL).output.strip()
    daemon = lab.serve("--address", lab.address)
    assert second(lab, ID=id, RESUME="must", **address) == (
        [id, True, 3, {"lr": 1}, {"best": 5, "loss": 2}],
        [],
    )
    assert daemon.scalars(variables.get("CABOOSE_RUN", f"p/{id}"), "loss") == [(0, 0), (1, 1), (2, 2), (3, 9)]


def test_a_resume_from_a_checkpoint_a_fork_and_a_rewind_go_on_from_their_step(lab):
    daemon = lab.serve()
    begin = 'run = wandb.init(project="p", id="r", resume="allow", config={"lr": 1})\n'
    first = "run.config.start = 0\nfor step in range(162): wandb.log({'loss': 1}, step=step)\ndie()"
    train(lab, begin + first, code=-signal.SIGKILL)
    rest = """
        assert run.summary["_step"] == 161
        run.config.start = 100
        for step in range(100, 105): wandb.log({"loss": 2}, step=step, commit=True)
        wandb.log({"loss": 3})
        assert (run.step, run.summary["loss"]) == (106, 3)
    """
    assert train(lab, begin + textwrap.dedent(rest)).warnings == []
    assert daemon.scalars("p/r", "loss")[99:] == [(99, 1), *((step, 2) for step in range(100, 105)), (105, 3)]
    assert "resumed at 100" in lab.cli("show", "p/r").output

    train(
        lab,
        """
        with wandb.init(project="p", id="child", fork_from="r?_step=101", config={"lr": 2}):
            wandb.log({"loss": 4})
        with wandb.init(project="p", resume_from="r?_step=50") as run:
            assert (run.id, run.resumed, run.config.lr, dict(run.summary)) == ("r", True, 1, {})
            wandb.log({"loss": 5})
        for wrong in ({"fork_from": "r"}, {"fork_from": "r?_step=1"}, {"resume_from": "other?_step=1"}):
            try: wandb.init(project="p", id="r", **wrong); die()
            except ValueError: pass
    """,
    )
    assert daemon.scalars("p/r", "loss")[50:] == [(50, 1), (51, 5)]
    assert daemon.run("p/child")["parent"] == {"run": "p/r", "step": 101}
    assert daemon.scalars("p/child", "loss")[99:] == [(99, 1), (100, 2), (101, 2), (102, 4)]


@pytest.mark.extended
def test_auto_resumes_only_an_unsuccessful_run_and_never_takes_a_new_id(lab):
    lab.serve()
    id = train(lab, FIRST, env={"RESUME": "auto"}, code=-signal.SIGKILL).output.strip()
    assert second(lab, RESUME="auto")[0][:3] == [id, True, 3]
    for variables in ({"RESUME": "auto"}, {"RESUME": "never", "ID": id}):
        (new, *rest), warnings = second(lab, **variables)
        assert new != id and rest == [False, 0, {}, {}] and len(warnings) == ("ID" in variables)


@pytest.mark.extended
def test_a_resume_that_no_daemon_answers_takes_a_new_id(lab):
    (id, resumed, *_), warnings = second(lab, ID="old", RESUME="allow", CABOOSE_ADDRESS=lab.address)
    assert id != "old" and not resumed and "where p/old stands" in warnings[0]


def test_reinit_disabled_mode_and_with(lab):
    daemon = lab.serve()
    train(
        lab,
        """
        off = wandb.init(project="off", mode="disabled", config={"a": 1})
        wandb.log({"x": 1}); wandb.log({"x": 2}, step=5, commit=True)
        assert (off.step, off.config.a, off.summary["x"]) == (0, 1, 2)
        first = wandb.init(project="p", id="first", reinit=True)
        beside = wandb.init(project="p", id="beside", reinit="create_new")
        assert wandb.run is first
        beside.finish()
        with first: sys.exit(0)
    """,
    )
    assert {run["name"]: run["state"] for run in daemon.get("/api/v1/runs")["runs"]} == {
        "p/beside": "finished",
        "p/first": "failed",
    }


def test_a_jobs_ranks_share_an_id_and_two_jobs_do_not(lab):
    source = "tell(wandb.init(name='n', mode='disabled').id)"
    tasks = [
        {"SLURM_JOB_ID": job, "SLURM_PROCID": rank, "SLURM_NTASKS": 2, "SLURM_STEP_ID": 0}
        for job, rank in ((1, 0), (1, 1), (2, 0))
    ]
    one, same, other = (train(lab, source, env=each).output for each in tasks)
    assert one == same != other
