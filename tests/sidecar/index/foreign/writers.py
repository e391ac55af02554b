"""Writes runs with the real loggers. A script: their imports are slow, and TensorFlow has its own Python."""

import math
import sys

TEXT = "**bold** </pre> 损失\n\n  indented"
STEPS = [*range(1500), 2**40, -7]  # more than TensorBoard's servers sample, in varints of every width
ODD = [math.nan, math.inf, -math.inf, -0.0, 1e-45, -3.9458425e22]


def common(make, root):
    with make(f"{root}/plain") as writer:
        for step in STEPS:
            for tag in ("loss", "acc@", "train/a b", "损失"):  # the first two give events of one length
                writer.add_scalar(tag, math.sin(step + len(tag)), step)
        for step, value in enumerate(ODD):
            writer.add_scalar("odd", value, step)
        for step in range(120):
            writer.add_text("sample", f"{step}: {TEXT}", step)
        writer.add_scalar("no step", 1.0)
        writer.add_histogram_raw("weights", 0, 1, 2, 1, 1, [0.5, 1], [1, 1], 3)
        writer.add_scalars("pair", {"a": 1.0, "b": 2.0}, 5)
        writer.add_hparams({"lr": 0.25, "name": "x", "fast": True, "clip": math.inf}, {"best": 0.5})

    for name, purge_step in (("purged", 100), ("repeated", None)):
        with make(f"{root}/{name}", filename_suffix=".0") as writer:
            for step in range(150):
                writer.add_scalar("loss", 1.0, step)
                writer.add_scalar("earlier", 1.0, step)
            writer.add_text("note", "lost work", 140)
        with make(f"{root}/{name}", filename_suffix=".1", purge_step=purge_step) as writer:
            for step in range(100, 120):
                writer.add_scalar("loss", 2.0, step)

    with (
        make(f"{root}/two writers", filename_suffix=".0", purge_step=100) as training,
        make(f"{root}/two writers", filename_suffix=".1", purge_step=100) as evaluation,
    ):
        evaluation.add_scalar("val", 1.0, 100)
        for step in range(100, 200):
            training.add_scalar("train", 1.0, step)


def pytorch(root):
    from torch.utils.tensorboard import SummaryWriter

    common(SummaryWriter, f"{root}/torch")
    with SummaryWriter(f"{root}/torch/new style") as writer:
        for step in STEPS:
            writer.add_scalar("single", step / 3, step, new_style=True)
            writer.add_scalar("double", step / 3, step, new_style=True, double_precision=True)


def tensorboard_x(root):
    from tensorboardX import SummaryWriter

    common(
        lambda path, **options: SummaryWriter(path, comet_config={"disabled": True}, **options), f"{root}/x"
    )


def tensorflow(root):
    import keras
    import numpy as np
    import tensorflow as tf

    with tf.summary.create_file_writer(f"{root}/tf/eager").as_default():
        for step in STEPS:
            tf.summary.scalar("loss", math.sin(step), step)
            tf.summary.scalar("described", step, step, description="words")
        for step, value in enumerate(ODD):
            tf.summary.scalar("odd", value, step)
        tf.summary.text("sample", TEXT, 1)
        tf.summary.text("list", ["a", "b"], 1)
        tf.summary.text("grid", [["a", "b"], ["c", "d"]], 1)
        tf.summary.histogram("weights", [1.0, 2.0], 1)
        tf.summary.image("picture", np.zeros((1, 2, 2, 1)), 1)
        tf.summary.audio("sound", np.zeros((3, 40, 2), "f4"), 80, 1)
        tf.summary.write("no plugin", 1.0, 1)
        scalars = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
        for name in ("float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool"):
            tf.summary.write(f"typed/{name}", tf.cast(3, name), 1, metadata=scalars)

    # This writer keeps a tag's metadata only on its first event, and puts several values in one.
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.plugins.text.summary_v2 import text_pb

    with tf.Graph().as_default(), tf.compat.v1.summary.FileWriter(f"{root}/tf/first only") as writer:
        for step in range(100):
            writer.add_summary(scalar_pb("loss", step / 4).SerializeToString(), step)
            several = [scalar_pb("a", step), scalar_pb("b", -step), text_pb("note", f"at {step}")]
            writer.add_summary(b"".join(each.SerializeToString() for each in several), step)

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = np.ones((4, 1)), np.ones((4, 1))
    callback = keras.callbacks.TensorBoard(f"{root}/tf/keras")
    model.fit(*data, validation_data=data, epochs=3, callbacks=[callback], verbose=0)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        globals()[name](sys.argv[1])
