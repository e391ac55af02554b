import io
import signal
import tracemalloc
import urllib.request
import wave

import numpy as np
import PIL.Image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event

from caboose.testing import MemoryRun
from caboose_sidecar.events import framing
from support.lab import eventually
from support.tensorboard_readers import SERVERS, each_reader

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def logged(call, *arguments, **options):
    with MemoryRun() as run:
        getattr(run, call)("t", *arguments, **options)
    return [record["value"] for record in run.records if "tag" in record], run.dropped


def fetched(daemon, value, media_type):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(daemon.url + value["url"]) as answer:
        assert answer.headers["Content-Type"] == media_type
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        return io.BytesIO(answer.read())


def picture(daemon, value):
    return np.asarray(PIL.Image.open(fetched(daemon, value, "image/png")))


def sound(daemon, value):
    with wave.open(fetched(daemon, value, "audio/wav")) as file:
        return np.frombuffer(file.readframes(-1), "<i2").reshape(-1, file.getnchannels()).tolist()


@pytest.mark.parametrize(
    "image",
    [
        RGB,
        RGB.transpose(2, 0, 1),
        RGB / 255,
        RGB.astype("f4"),
        RGB.astype(int),
        RGB.tolist(),
        PIL.Image.fromarray(RGB),
    ],
    ids=["HWC", "CHW", "to 1", "to 255", "integers", "lists", "PIL"],
)
def test_every_form_of_an_image_gives_the_same_pixels(image):
    expected = {"pixels": RGB.tobytes(), "caption": "a cat", "width": 7, "height": 5}
    assert logged("log_image", image, caption="a cat") == ([expected], {})


@pytest.mark.parametrize(
    ("values", "pixels"),
    [
        ([-1, 0, 1.0], [0, 128, 255]),
        ([np.nan, 0, 1], [0, 0, 255]),
        ([True, False, True], [255, 0, 255]),
        ([0, 1, 3], [0, 85, 255]),
    ],
)
def test_other_ranges_are_stretched_and_the_callers_array_stays(values, pixels):
    image = np.array([values])
    [value], _ = logged("log_image", image)
    assert list(value["pixels"]) == pixels
    np.testing.assert_array_equal(image, [values])


@pytest.mark.parametrize("side", [3, 8, 300])
@pytest.mark.parametrize("stray", [1.0001, -0.001, 40, -7, 1e30, np.inf])
@pytest.mark.parametrize("shades", [(1.0001, 1.0001), (0, 0), (0, 0.02), (0, 1), (0, 255)], ids=str)
def test_a_stray_value_is_clipped_and_changes_no_other_pixel(side, stray, shades):
    image = np.linspace(*shades, side * side).reshape(side, side)
    image[1, 1] = stray
    [value], _ = logged("log_image", image)
    expected = np.rint(image * (1 if shades[1] == 255 else 255)).clip(0, 255)
    assert value["pixels"] == expected.astype("u1").tobytes()


@pytest.mark.parametrize("dtype", ["i8", "f4"])
def test_small_objects_on_black_are_no_strays(dtype):
    for shades, expected in [((1, 2, 3), [85, 170, 255]), ((60, 120, 180), [60, 120, 180])]:
        image = np.zeros((64, 64), dtype)
        image[:2, :3] = shades
        [value], _ = logged("log_image", image)
        assert list(value["pixels"][:4]) == [*expected, 0]


PCM = np.array([0, 1 << 14, -(1 << 14), 1 << 13, -(1 << 15)], "i2")


@pytest.mark.parametrize(
    "samples",
    [
        PCM,
        PCM.tolist(),
        PCM.astype("i4") << 16,
        (PCM >> 8).astype("i1"),
        ((PCM >> 8) + 128).astype("u1"),
        PCM / 32768,
        PCM.astype("f4"),
        (PCM / 32768).tolist(),
        PCM.astype(">i2")[None, None],
        PCM[:, None],
    ],
    ids=["16 bits", "list", "32", "8", "unsigned", "floats", "loud floats", "float list", "batch", "column"],
)
def test_every_form_of_a_sound_gives_the_same_samples(samples):
    [value], dropped = logged("log_audio", samples, rate=8000.0, caption="hum")
    assert (value["rate"], value["channels"], value["caption"], dropped) == (8000, 1, "hum", {})
    np.testing.assert_allclose(np.frombuffer(value["samples"], "<i2"), PCM, atol=1)


def test_a_click_or_a_nan_spoils_no_other_sample():
    [value], _ = logged("log_audio", [0.25, 90, np.nan, -0.25, 0.25])
    assert np.frombuffer(value["samples"], "<i2").tolist() == [8192, 32767, 0, -8192, 8192]


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (np.zeros((3, 9)), 8, "(3, 9)"),
        ([], 8, "(0,)"),
        (["a"], 8, "real numbers"),
        ([0.5], 0, "rate"),
        ("a.wav", 8, "got str"),
    ],
)
def test_what_is_no_sound_is_skipped_counted_and_named(samples, rate, cause, capsys):
    assert logged("log_audio", samples, rate=rate) == ([], {"unsupported_value": 1})
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "value"),
    [
        ("log_image", np.broadcast_to(0.5, (100_000, 100_000))),
        ("log_image", [[0.5] * 10_000] * 10_000),
        ("log_image", PIL.Image.new("F", (5000, 4000))),
        ("log_audio", np.broadcast_to(0.5, 10**10)),
        ("log_audio", range(10**10)),
    ],
    ids=["array", "lists", "PIL", "sound", "range"],
)
def test_what_is_too_large_is_refused_before_any_copy(call, value):
    tracemalloc.start()
    try:
        assert logged(call, value) == ([], {"record_too_large": 1})
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u8"])
def test_the_bins_are_numpys(dtype):
    values = np.random.default_rng(0).normal(60, 9, 70_000).astype(dtype)
    [bins], _ = logged("log_histogram", values)
    assert bins["counts"] == np.histogram(values.astype("f8"), bins["edges"])[0].tolist()


@pytest.mark.parametrize("shape", [(8,), (2, 8, 8), (2, 3, 8, 8), (0, 8)])
def test_a_wrong_shape_is_skipped_counted_and_named(shape, capsys):
    assert logged("log_image", np.zeros(shape)) == ([], {"unsupported_value": 1})
    assert f"shape {shape}" in capsys.readouterr().err


@pytest.mark.parametrize("values", [[], ["a"], None, np.ones(3, complex)], ids=repr)
def test_what_holds_no_real_number_is_no_histogram(values):
    assert logged("log_histogram", values) == ([], {"unsupported_value": 1})


@pytest.mark.parametrize(
    "values", [[3, 3], [1e20, 1e20], [-1e308, 1e308], [1, 2, np.nan, np.inf], [True, False]]
)
def test_a_histogram_counts_each_finite_number_once(values):
    [bins], _ = logged("log_histogram", values)
    assert sum(bins["counts"]) == 2 and len(bins["edges"]) == len(bins["counts"]) + 1
    assert (bins["edges"][0], bins["edges"][-1]) == (values[0], values[1])[:: -1 if values[0] is True else 1]


def test_the_api_and_tensorboard_show_what_a_killed_trainer_logged(lab):
    daemon = lab.serve()
    source = """
        import numpy as np, PIL.Image
        run = caboose.init("r")
        photo = np.random.default_rng(0).integers(0, 256, (2048, 2048, 4), np.uint8)
        run.log_image("photo", photo, 1, caption="<b>")
        run.log({"loss": 1, "plot": PIL.Image.new("L", (3, 2), 9)}, step=2)
        run.log_image("huge", np.zeros((3000, 3000, 3), np.uint8), 2)
        run.log_histogram("few", [1, 1, 65], 2)
        run.log_histogram("many", np.arange(64 * 40_000), 2)
        run.log_histogram("none", [float("nan")], 2)
        die()
    """
    lab.train(source, code=-signal.SIGKILL)
    daemon.await_state("r", "killed")
    eventually(lambda: not lab.journals())
    assert daemon.run("r")["dropped"] == {"record_too_large": 1}
    assert (daemon.tags("r")["images"], daemon.tags("r")["histograms"]) == (
        ["photo", "plot"],
        ["few", "many"],
    )
    [photo], [plot] = (daemon.get("/api/v1/images", run="r", tag=tag)["values"] for tag in ("photo", "plot"))
    assert (photo["caption"], plot["width"], plot["height"]) == ("<b>", 3, 2)
    assert (
        picture(daemon, photo) == np.random.default_rng(0).integers(0, 256, (2048, 2048, 4), np.uint8)
    ).all()
    assert picture(daemon, plot).tolist() == [[9] * 3] * 2
    [few], [many] = (daemon.get("/api/v1/histograms", run="r", tag=tag)["values"] for tag in ("few", "many"))
    assert few == {"edges": list(range(1, 66)), "counts": [2, *[0] * 62, 1]}
    assert many["counts"] == [40_000] * 64


def test_all_the_media_of_one_tag_and_step_are_served_and_shown_by_tensorboard(lab):
    daemon = lab.serve()
    lab.train("""
        import numpy as np
        run = caboose.init("r")
        for step in (1, 2):
            for number in range(4):
                run.log_image("sample", np.full((1, 1), number, np.uint8), step)
                run.log_audio("sample", [[number, 5, 6], [7, 8, 9]], step, rate=6, caption=f"take {number}")
    """)
    assert daemon.tags("r")["images"] == daemon.tags("r")["audio"] == ["sample"]
    images, sounds = (daemon.get(f"/api/v1/{kind}", run="r", tag="sample") for kind in ("images", "audio"))
    assert images["steps"] == sounds["steps"] == [1] * 4 + [2] * 4
    assert [picture(daemon, each).item() for each in images["values"]] == [0, 1, 2, 3] * 2
    last = sounds["values"][-1]
    assert last == {"url": last["url"], "caption": "take 3", "rate": 6, "channels": 2, "seconds": 0.5}
    assert sound(daemon, last) == [[3, 7], [5, 8], [6, 9]]

    events = EventAccumulator(str(lab.logdir / "r")).Reload()
    for kind, read in (("images", events.Images), ("audio", events.Audio)):
        assert [[each.step for each in read(tag)] for tag in events.Tags()[kind]] == [[1, 2]] * 4
    with each_reader(lab.logdir) as readers:
        for server, kind in ((readers[name], kind) for name in SERVERS for kind in ("images", "audio")):
            tags = server.get(f"/data/plugin/{kind}/tags")["r"]
            shown = [server.get(f"/data/plugin/{kind}/{kind}", run="r", tag=tag) for tag in tags]
            assert [[each["step"] for each in series] for series in shown] == [[1, 2]] * 4


def test_a_nan_that_outlasts_its_trainer_raises_one_alert(lab):
    daemon = lab.serve()
    lab.train("""
        run = caboose.init("r")
        assert run.flush(60)
        (logged, tell_logged), (closed, tell_closed) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            run.log({"x": float("nan")}, step=3), run.flush(60)
            os.write(tell_logged, b"!"), os.read(closed, 1)
            run.log({"x": float("nan")}, step=4), run.flush(60)
            os._exit(0)
        os.read(logged, 1)
        assert run.close(60)
        os.write(tell_closed, b"!"), os.waitpid(pid, 0)
    """)
    assert [step for step, _ in daemon.scalars("r", "x")] == [3, 4]
    assert [each["step"] for each in daemon.get("/api/v1/alerts")["alerts"]] == [3]


def test_a_histogram_with_nans_raises_an_alert_that_names_it(lab):
    daemon = lab.serve()
    trainer = lab.train("""
        import numpy as np
        for name, values in {
            "all": np.full(9, np.nan),
            "most": [1, np.nan, np.nan],
            "many": np.r_[1, np.full(2_000_000, -np.inf)],
            "none": [1, 2],
        }.items():
            with caboose.init(name) as run:
                for step in (3, 4):
                    run.log_histogram("weights", values, step)
    """)
    assert trainer.warnings == []
    alerts = daemon.get("/api/v1/alerts")["alerts"]
    assert sorted((each["run"], each["kind"], each["message"].split(" in ")[0]) for each in alerts) == [
        ("all", "non_finite", "weights became NaN at step 3"),
        ("many", "non_finite", "weights became -Infinity at step 3"),
        ("most", "non_finite", "weights became NaN at step 3"),
    ]
    most = daemon.get("/api/v1/histograms", run="most", tag="weights")["values"][0]
    assert most == {"edges": [1, 1], "counts": [1], "non_finite": 2}


def test_resumes_and_reruns_hide_images_as_they_hide_scalars(lab):
    daemon = lab.serve()
    source = """
        import numpy as np
        with caboose.init("r") as run:
            for step in range(int(os.environ["FIRST"]), 4):
                run.log({"loss": 1}, step=step)
                run.log_image("i", np.full((1, 1), int(os.environ["SHADE"]), np.uint8), step)
                run.log_histogram("h", [step], step)
    """

    def shades(**query):
        return [
            picture(daemon, each).item()
            for each in daemon.get("/api/v1/images", run="r", tag="i", **query)["values"]
        ]

    lab.train(source, {"FIRST": 0, "SHADE": 1})
    lab.train(source, {"FIRST": 2, "SHADE": 2})
    assert shades() == [1, 1, 2, 2]
    lab.train(source, {"FIRST": 0, "SHADE": 3})
    assert (shades(), shades(attempt=2)) == ([3] * 4, [2, 2])
    events = EventAccumulator(str(lab.logdir / "r"), {"images": 0, "histograms": 0}).Reload()
    assert [
        PIL.Image.open(io.BytesIO(each.encoded_image_string)).getpixel((0, 0)) for each in events.Images("i")
    ] == [3] * 4
    assert [each.histogram_value.num for each in events.Histograms("h")] == [1] * 4


@pytest.mark.framework
def test_tensors_figures_and_the_writers_own_images(lab):
    daemon = lab.serve()
    trainer = lab.train("""
        import torch
        from matplotlib.figure import Figure
        from torch.utils.tensorboard import SummaryWriter as Theirs
        from caboose.integrations.tensorboard import SummaryWriter as Ours
        red = torch.tensor([1.0, 0, 0]).reshape(3, 1, 1).expand(3, 2, 4)
        with caboose.init("run") as run:
            run.log_image("i", red.bfloat16().requires_grad_(), 1)
            run.log_histogram("h", torch.arange(10).half(), 1)
            run.log_audio("a", torch.tensor([[0, 1.0, -1]]).bfloat16(), 1, rate=3)
            figure = Figure((2, 1), 50)
            canvas = figure.canvas
            run.log({"plot": figure}, step=1)
            assert figure.canvas is canvas
        for kind, name in ((Theirs, "theirs"), (Ours, "ours")):
            with kind(f"runs/{name}") as writer:
                writer.add_image("i", red, 1)
                writer.add_histogram("h", torch.arange(10), 1)
                writer.add_audio("a", torch.tensor([[0, 1.0, -1]]), 1, 3)
                writer.add_histogram("nan", torch.tensor([1, torch.nan, torch.nan]), 1)
                writer.add_text("args", '{\\n  "lr": 0.1,\\n  "most": Infinity,\\n  "hub_token": "hf_x"\\n}')
        with Ours("runs/diverged") as writer:
            writer.add_histogram("w", torch.full((3,), torch.nan), 1)
    """)
    assert trainer.warnings == []
    for run in ("run", "theirs", "ours"):
        [image], [bins] = (
            daemon.get(f"/api/v1/{kind}", run=run, tag=kind[0])["values"] for kind in ("images", "histograms")
        )
        assert picture(daemon, image).tolist() == [[[255, 0, 0]] * 4] * 2
        [audio] = daemon.get("/api/v1/audio", run=run, tag="a")["values"]
        assert (sound(daemon, audio), audio["seconds"]) == ([[0], [32767], [-32767]], 1)
        assert sum(bins["counts"]) == 10 and bins["edges"] == sorted(bins["edges"]) and bins["edges"][0] <= 0
    assert picture(daemon, daemon.get("/api/v1/images", run="run", tag="plot")["values"][0]).shape == (
        50,
        100,
        4,
    )
    alerts = daemon.get("/api/v1/alerts")["alerts"]
    assert {(each["run"], each["kind"]) for each in alerts} == {
        ("ours", "non_finite"),
        ("diverged", "non_finite"),
    }
    assert daemon.run("theirs")["config"] == {"lr": 0.1, "most": "Infinity", "hub_token": "<redacted>"}


def test_only_a_raster_image_is_served_and_under_its_true_type(lab):
    PIL.Image.fromarray(RGB).save(jpeg := io.BytesIO(), "JPEG")
    event = Event(wall_time=1, step=1)
    for tag, content in (("photo", jpeg.getvalue()), ("script", b"<svg onload='alert(1)'/>")):
        event.summary.value.add(tag=tag).image.encoded_image_string = content
    (lab.logdir / "r").mkdir(parents=True)
    (lab.logdir / "r/events.out.tfevents.1").write_bytes(
        b"damage" * 9 + framing.frame(event.SerializeToString())
    )
    daemon = lab.serve()
    assert daemon.tags("r")["images"] == ["photo"]
    [value] = daemon.get("/api/v1/images", run="r", tag="photo")["values"]
    assert fetched(daemon, value, "image/jpeg").read() == jpeg.getvalue()
    assert daemon.request(value["url"] + "0")[0] == 404


def test_bulky_records_crowd_out_no_scalar_while_no_daemon_answers(lab):
    source = """
        run = caboose.init("r")
        for step in range(400):
            run.log_histogram("h", [0.5] * 2000, step)
            run.log({"x": step}, step=step)
        die()
    """
    lab.train(source, {"CABOOSE_ADDRESS": lab.address, "CABOOSE_SPOOL_LIMIT": "2M"}, -signal.SIGKILL)
    daemon = lab.serve("--address", lab.address)
    eventually(lambda: not lab.journals())
    assert len(daemon.scalars("r", "x")) == 400 and daemon.run("r")["dropped"]["spool_full"] > 200
