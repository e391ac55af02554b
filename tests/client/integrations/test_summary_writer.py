"""Caboose's SummaryWriter, call for call against torch's own."""

import inspect
import io
import os
import signal
import time
import urllib.request
import wave

import numpy as np
import PIL.Image
import pytest
import torch
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from torch.utils import tensorboard as torch_board

from caboose.integrations.tensorboard import SummaryWriter, _FileWriter
from support.lab import LAUNCHER_VARIABLES, PATIENCE, eventually
from support.stand_in_gpu import Device
from support.tensorboard_readers import each_reader

pytestmark = pytest.mark.framework

RANDOM = torch.Generator().manual_seed(0)
IMAGES = torch.rand(2, 3, 8, 8, generator=RANDOM)
NUMBERS = torch.rand(100, generator=RANDOM)
CHANCES = np.array([0.1, 0.5, 0.9])


def figure():
    drawing = Figure(figsize=(1, 1))
    drawing.add_subplot().plot([0, 1])
    return drawing


CALLS = {
    "add_scalar": lambda w: [
        w.add_scalar("a b/c", v, n) for n, v in enumerate((0.5, 3, np.float32(2), NUMBERS[:1]))
    ],
    "add_scalars": lambda w: [w.add_scalars("a/b", {"sin": n / 2, "cos": -n}, n) for n in range(3)],
    "fractional steps": lambda w: [w.add_scalar("x", n, 100 * n + 0.75) for n in range(3)],
    "hparams in place": lambda w: w.add_hparams({"lr": 0.1}, {"best": 0.5}, run_name=str(w.log_dir)),
    "add_text": lambda w: w.add_text("notes", "**bold**", 4),
    "add_tensor": lambda w: w.add_tensor("t", NUMBERS[:4], 1),
    "add_histogram": lambda w: w.add_histogram("h", NUMBERS, 2),
    "add_histogram_raw": lambda w: w.add_histogram_raw("raw", 0, 1, 3, 1.5, 1.07, [0.5, 1], [2, 1], 2),
    "add_image": lambda w: w.add_image("i", IMAGES[0], 3),
    "other images": lambda w: [
        w.add_image("bright", IMAGES[0] * 3 - 1, 3),
        w.add_image("grey", (IMAGES[0, 0] * 200).byte().numpy(), 3, dataformats="WH"),
        w.add_images("two rows", IMAGES.reshape(12, 8, 4, 1), 3, dataformats="NHWC"),
        w.add_images("over the limit until compressed", torch.zeros(8, 1, 900, 900, dtype=torch.uint8), 3),
    ],
    "add_images": lambda w: w.add_images("many", IMAGES, 3),
    "add_image_with_boxes": lambda w: w.add_image_with_boxes(
        "boxes", IMAGES[0], torch.tensor([[1, 1, 5, 5]]), 3
    ),
    "add_figure": lambda w: w.add_figure("f", figure(), 3),
    "add_audio": lambda w: w.add_audio("sound", NUMBERS, 1, sample_rate=8000),
    "add_pr_curve": lambda w: w.add_pr_curve("pr", np.array([0, 1, 1]), CHANCES, 1),
    "add_pr_curve_raw": lambda w: w.add_pr_curve_raw("pr raw", *[CHANCES] * 6, 1, num_thresholds=3),
    "add_mesh": lambda w: w.add_mesh("mesh", IMAGES[:1, 0, :, :3], global_step=1),
    "add_custom_scalars": lambda w: w.add_custom_scalars({"c": {"t": ["Multiline", ["a", "b"]]}}),
    "add_custom_scalars_multilinechart": lambda w: w.add_custom_scalars_multilinechart(["a", "b"]),
    "add_custom_scalars_marginchart": lambda w: w.add_custom_scalars_marginchart(["a", "b", "c"]),
    "add_hparams": lambda w: w.add_hparams(
        {"lr": 0.1, "opt": "sgd"}, {"best": 0.5}, run_name="trial", global_step=2
    ),
    "add_graph": lambda w: w.add_graph(torch.nn.Tanh(), NUMBERS),
    "add_embedding": lambda w: w.add_embedding(IMAGES[0, 0], metadata=list("abcdefgh"), global_step=1),
}


def contents(directory):
    """By path, each event's step and what TensorBoard would show of it, and each other file's bytes."""
    found = {}
    for path in sorted(each for each in directory.rglob("*") if each.is_file()):
        if "tfevents" not in path.name:
            found[str(path.relative_to(directory))] = path.read_bytes()
            continue
        for event in LegacyEventFileLoader(str(path)).Load():
            shown = [
                getattr(event, kind) for kind in ("graph_def", "tagged_run_metadata") if event.HasField(kind)
            ]
            for value in event.summary.value:
                is_text = value.metadata.plugin_data.plugin_name == "text"
                if value.HasField("image"):
                    picture = PIL.Image.open(io.BytesIO(value.image.encoded_image_string))
                    value.image.encoded_image_string = picture.tobytes()
                if not value.tag.startswith(("hardware/", "pace/", "alerts/")):
                    shown.append((value.tag, list(value.tensor.string_val)) if is_text else value)
            for each in shown:
                found.setdefault(str(path.parent.relative_to(directory)), []).append((event.step, each))
    for events in found.values():
        if isinstance(events, list):  # scalars may overtake the larger kinds
            events.sort(key=lambda event: getattr(event[1], "tag", ""))
    return found


@pytest.fixture(scope="module")
def daemon(shared_lab):
    return shared_lab.serve()


@pytest.fixture
def place(shared_lab, daemon, monkeypatch, request):
    """A directory for this test's writer, in the daemon's log directory."""
    for variable in [each for each in os.environ if each.startswith(LAUNCHER_VARIABLES)]:
        monkeypatch.delenv(variable)
    for variable, value in shared_lab.settings.items():
        monkeypatch.setenv(variable, value)
    return shared_lab.logdir / request.node.name[-60:].strip("_")


def test_the_constructor_and_every_method_have_torchs_parameters_and_a_call_here():
    methods = [name for name in dir(torch_board.SummaryWriter) if not name.startswith("_")]
    for name in ["__init__", *methods]:
        ours, theirs = (
            inspect.signature(getattr(each, name)) for each in (SummaryWriter, torch_board.SummaryWriter)
        )
        assert [(p.name, p.default) for p in ours.parameters.values()] == [
            (p.name, p.default) for p in theirs.parameters.values()
        ]
    # These two need further packages, and hand their result over as `add_image` and `add_graph` do.
    assert {name for name in methods if name.startswith("add_")} - set(CALLS) == {
        "add_video",
        "add_onnx_graph",
    }


def test_torch_opens_and_writes_files_only_in_the_methods_that_are_replaced():
    def methods_with(owner, *names):
        methods = inspect.getmembers(owner, inspect.isfunction)
        return {name for name, method in methods if set(names) & set(method.__code__.co_names)}

    opening = methods_with(torch_board.SummaryWriter, "FileWriter", "SummaryWriter", "EventFileWriter")
    assert "_get_file_writer" in opening and opening <= set(vars(SummaryWriter))
    assert methods_with(torch_board.SummaryWriter, "_get_file_writer") >= {"__init__", "add_video"}
    writing = methods_with(torch_board.FileWriter, "event_writer")
    assert "add_event" in writing and writing <= set(vars(_FileWriter))


@pytest.mark.parametrize("call", CALLS)
def test_a_call_writes_what_torchs_writes(place, tmp_path, daemon, call):
    for writer in (torch_board.SummaryWriter(str(tmp_path)), SummaryWriter(place)):
        with writer:
            CALLS[call](writer)
    assert writer.run.flush(PATIENCE)
    assert contents(place) == contents(tmp_path) != {}
    assert (daemon.run(place.name)["state"], daemon.run(place.name)["dropped"]) == ("finished", {})


def test_images_and_histograms_wait_for_no_gpu_and_tensorboard_gets_each_image(place, daemon, monkeypatch):
    gpu = Device(monkeypatch.setattr)
    with SummaryWriter(place) as writer:
        writer.add_image("i", gpu.tensor(IMAGES[0].tolist()), 1, walltime=5)
        writer.add_images("i", gpu.tensor(IMAGES.tolist()), 1, walltime=6)
        writer.add_histogram("h", gpu.tensor(NUMBERS.tolist()), 1)
        assert gpu.queued and not writer.run.flush(0)
        gpu.run()
        assert writer.run.flush(PATIENCE)
    images = daemon.get("/api/v1/images", run=place.name, tag="i")
    assert ([each["width"] for each in images["values"]], images["times"]) == ([8, 16], [5, 6])
    assert [value.tag for _, value in contents(place)["."]] == ["h", "i", "i/image/2"]


def test_all_three_readers_read_past_every_kind(place):
    with SummaryWriter(place / "all") as writer:
        for call in CALLS.values():
            call(writer)
        writer.add_scalar("last", 1.5, 9)
    with each_reader(place) as readers:
        assert [reader.scalars("all", "last") for reader in readers.values()] == [[(9, 1.5)]] * 3
        for server in (readers["rust"], readers["python"]):
            assert {"i", "many", "f"} <= set(server.get("/data/plugin/images/tags")["all"])
            assert set(server.get("/data/plugin/histograms/tags")["all"]) == {"h", "raw"}


def test_audio_is_served(place, daemon):
    with SummaryWriter(place) as writer:
        CALLS["add_audio"](writer)
    assert writer.run.flush(PATIENCE)
    [sound] = daemon.get("/api/v1/audio", run=place.name, tag="sound")["values"]
    with wave.open(io.BytesIO(urllib.request.urlopen(daemon.url + sound["url"]).read())) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, len(NUMBERS))


def test_a_missing_step_is_the_current_one_and_a_given_time_is_kept_but_is_no_sign_of_life(place, daemon):
    with SummaryWriter(place) as writer:
        writer.add_scalar("loss", 16777217, 7, walltime=4e9)
        writer.add_scalar("lr", 0.1)
        writer.add_text("sample", "hello")
        writer.flush()
        assert writer.run.flush(PATIENCE)
        assert daemon.get("/api/v1/scalars", run=place.name, tag="loss") == {
            "steps": [7],
            "times": [4e9],
            "values": [16777217],
        }
        assert daemon.scalars(place.name, "lr") == [(7, 0.1)]
        assert daemon.texts(place.name, "sample/text_summary") == [(7, "hello")]
        assert daemon.run(place.name)["last_seen"] <= time.time()


def test_purge_step_hides_from_that_step_on_and_a_closed_writer_reopens(place, daemon):
    with SummaryWriter(place) as writer:
        for step in range(5):
            writer.add_scalar("x", 1, step)
    writer = SummaryWriter(place, purge_step=2)
    writer.close()
    assert writer.file_writer is None
    writer.add_scalar("x", 2, 4)
    assert writer.run.close(PATIENCE)
    assert daemon.scalars(place.name, "x") == [(0, 1), (1, 1), (4, 2)]
    with SummaryWriter(place, purge_step=0) as writer:
        writer.add_scalar("y", 3, 9)
    assert writer.run.flush(PATIENCE)
    assert [tag for tag in daemon.tags(place.name)["scalars"] if "/" not in tag] == ["y"]


def test_hparams_of_any_type_and_by_any_way_are_the_config_and_no_file_has_their_secret(place, daemon):
    from torch.utils.tensorboard.summary import hparams

    settings = {"hub_token": "hf_abc", "max_tokens": 5, "tokenizer": "t5"}
    domains = {"hub_token": ["hf_abc"], "layers": [[1, 2], [3]], "tokenizer": ["t5", "token=a hf_abc"]}
    with SummaryWriter(place) as writer:
        writer.add_hparams({**settings, "layers": [1, 2], "tied": True}, {"best": 0.5}, domains, "trial")
        for part in hparams(settings, {"best": 0.5}, {"hub_token": ["hf_abc"], "tokenizer": ["t5", "bpe"]}):
            writer.file_writer.add_summary(part)
        trial = writer.all_writers[str(place / "trial")]
    assert writer.run.flush(PATIENCE) and trial.run.flush(PATIENCE)
    kept = {**settings, "hub_token": "<redacted>"}
    assert daemon.run(place.name)["config"] == kept
    assert daemon.run(f"{place.name}/trial")["config"] == {**kept, "layers": [1, 2], "tied": True}
    assert daemon.scalars(f"{place.name}/trial", "best") == [(0, 0.5)]
    stored = b"".join(path.read_bytes() for path in place.rglob("*tfevents*"))
    assert b"[1, 2]" in stored and b"bpe" in stored and b"hf_abc" not in stored


def test_wrong_values_and_unsound_summaries_are_counted_and_stop_nothing(place, daemon, capsys):
    with SummaryWriter(place) as writer:
        writer.add_image("flat", NUMBERS)
        writer.add_scalar("many", NUMBERS, 1)
        writer.add_scalar("word", "one", 1)
        writer.file_writer.add_event(Event(summary={"value": [{"tag": "h", "histo": {"bucket": [1]}}]}))
        writer.file_writer.add_event(Event(session_log={"status": SessionLog.START}))
        writer.file_writer.add_event(Event(graph_def=b"\xff"))
        writer.add_scalar("x", 1, 2)
        assert writer.run.flush(PATIENCE)
    assert daemon.run(place.name)["dropped"] == {"unsupported_value": 3, "invalid_summary": 3}
    assert list(contents(place)) == ["."] and len(contents(place)["."]) == 1
    assert "add_image('flat')" in capsys.readouterr().err


def test_files_land_in_log_dir_wherever_that_is_and_whatever_the_rank(lab):
    source = """
        from caboose.integrations.tensorboard import SummaryWriter
        for log_dir in (None, "logs", "elsewhere/exp/", "elsewhere/rank-1"):
            with SummaryWriter(log_dir, comment="_note") as writer:
                assert os.path.isdir(writer.log_dir)
                writer.add_scalar("x", 1, 1)
                writer.add_scalars("pair", {"a": 1}, 1)
                assert writer.run.flush(60)
            tell(writer.get_logdir())
    """
    places = lab.train(source, {"CABOOSE_LOGDIR": None, "RANK": 1, "WORLD_SIZE": 2}).output.splitlines()
    assert places[0].startswith("runs/") and places[0].endswith("_note")
    for each in places:
        assert eventually(lambda each=each: contents(lab.root / each).keys() == {".", "pair_a"})
    assert not (lab.root / "_hardware").exists()
    assert ".,0,x,1," in lab.cli("export", "--logdir", "logs").output


def test_as_the_stock_transformers_callbacks_writer_even_a_frozen_daemon_stops_nothing(lab):
    daemon = lab.serve()
    trainer = lab.start(
        """
        import torch, transformers
        from transformers.integrations import TensorBoardCallback
        from caboose.integrations.tensorboard import SummaryWriter

        config = transformers.GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1)
        model = transformers.GPT2LMHeadModel(config)
        arguments = transformers.TrainingArguments("out", max_steps=100, logging_steps=1, save_strategy="no",
                                                   use_cpu=True, disable_tqdm=True, report_to=[])
        writer = SummaryWriter("runs/hf")
        trainer = transformers.Trainer(model, arguments, callbacks=[TensorBoardCallback(tb_writer=writer)],
                                       train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        tell([(each["step"], each["loss"]) for each in trainer.state.log_history if "loss" in each]); wait()
        """,
        {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1},
    )
    daemon.process.send_signal(signal.SIGSTOP)
    losses = trainer.hear()  # a hundred flushes that each waited in full would pass the test's time limit
    daemon.process.send_signal(signal.SIGCONT)

    daemon.await_state("hf", "finished")
    assert str(daemon.scalars("hf", "train/loss")) == losses
    assert daemon.tags("hf")["text"] == ["args/text_summary", "model_config/text_summary"]
