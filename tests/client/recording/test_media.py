import io
import signal
import urllib.request

import numpy as np
import PIL.Image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event

from caboose.testing import MemoryRun
from caboose_sidecar.events import framing
from support.lab import eventually

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def logged(call, *arguments, **options):
    with MemoryRun() as run:
        getattr(run, call)("t", *arguments, **options)
    return [record["value"] for record in run.records if "tag" in record], run.dropped


def picture(daemon, value):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        daemon.url + value["url"]
    ) as answer:
        assert answer.headers["Content-Type"] == "image/png"
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        return np.asarray(PIL.Image.open(io.BytesIO(answer.read())))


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
    assert daemon.run("r")["dropped"] == {"record_too_large": 1, "invalid_summary": 1}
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
            figure = Figure((2, 1), 50)
            canvas = figure.canvas
            run.log({"plot": figure}, step=1)
            assert figure.canvas is canvas
        for kind, name in ((Theirs, "theirs"), (Ours, "ours")):
            with kind(f"runs/{name}") as writer:
                writer.add_image("i", red, 1)
                writer.add_histogram("h", torch.arange(10), 1)
                writer.add_text("args", '{\\n  "lr": 0.1,\\n  "most": Infinity,\\n  "hub_token": "hf_x"\\n}')
    """)
    assert trainer.warnings == []
    for run in ("run", "theirs", "ours"):
        [image], [bins] = (
            daemon.get(f"/api/v1/{kind}", run=run, tag=kind[0])["values"] for kind in ("images", "histograms")
        )
        assert picture(daemon, image).tolist() == [[[255, 0, 0]] * 4] * 2
        assert sum(bins["counts"]) == 10 and bins["edges"] == sorted(bins["edges"]) and bins["edges"][0] <= 0
    assert picture(daemon, daemon.get("/api/v1/images", run="run", tag="plot")["values"][0]).shape == (
        50,
        100,
        4,
    )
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
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        daemon.url + value["url"]
    ) as answer:
        assert (answer.headers["Content-Type"], answer.read()) == ("image/jpeg", jpeg.getvalue())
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
