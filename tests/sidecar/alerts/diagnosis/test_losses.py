import re

import pytest

pytestmark = pytest.mark.extended

# Each fault is a line of the training loop, with the findings' kinds, steps, first movers and first layers.
FAULTS = {
    "spike": ("kl = 30 if step == 300 else kl", [("loss_spike", 300, "kl_loss", None)]),
    "schedule": (
        "lr, ce = (lr * 100 if step >= 297 else lr), (9 if step >= 300 else ce)",
        [("diverged", 300, "lr", None)],
    ),
    "recovered": ("ce = 9 if 300 <= step < 400 else ce", [("loss_spike", 300, "ce_loss", None)]),
    "nan": (
        "norm = 1e6 if step >= 295 else norm; ce = math.nan if step >= 300 else ce",
        [("non_finite", 300, "grad_norm", None)],
    ),
    "log of zero": ("kl = -math.inf if step >= 300 else kl", [("non_finite", 300, "kl_loss", None)]),
    "overflow": ("norm = math.inf if step == 300 else norm", []),
    "one layer": (
        "b *= 50 if step >= 270 else 1; a *= 50 if step >= 290 else 1; ce += 9 * (step >= 300)",
        [("diverged", 300, "ce_loss", "blocks.1")],
    ),
    "a layer, then the norm": (
        "b *= 50 if step >= 270 else 1; norm *= 50 if step >= 290 else 1; ce += 9 * (step >= 300)",
        [("diverged", 300, "grad_norm", "blocks.1")],
    ),
    "long before": (
        "b *= 50 if step >= 200 else 1; a *= 50 if step >= 690 else 1; ce += 9 * (step >= 700)",
        [("diverged", 700, "ce_loss", "blocks.1")],
    ),
    "all layers": (
        "a, b, ce = (math.nan,) * 3 if step >= 300 else (a, b, ce)",
        [("non_finite", 300, "ce_loss", None)],
    ),
    "a layer's nan": (
        "b = math.nan if step >= 290 else b; ce = math.nan if step >= 300 else ce",
        [("non_finite", 300, "ce_loss", "blocks.1")],
    ),
    "hump": ("ce += max(3 - abs(step - 500) / 50, 0); b *= 50 if step >= 340 else 1", None),
    "climb": ("kl += max(step - 400, 0) / 300; ce *= 3 if step == 450 else 1", None),
}


@pytest.fixture(scope="module")
def daemon(shared_lab):
    daemon = shared_lab.serve()
    shared_lab.train(f"""
        import math, random
        for name, (fault, _) in {FAULTS!r}.items():
            random.seed(0)
            with caboose.init(name) as run:
                for step in range(1000):
                    sizes = dict(ce=1 + 100 / (step + 30), kl=0.1, norm=2, a=1, b=1)
                    now = {{key: size * random.uniform(0.9, 1.1) for key, size in sizes.items()}}
                    exec(fault, globals(), now := now | dict(step=step, lr=step * 1e-6))
                    ce, kl, norm, a, b, _, lr = now.values()
                    run.log(dict(loss=ce + kl, ce_loss=ce, kl_loss=kl, grad_norm=norm, lr=lr), step)
                    if step % 10 == 0:
                        run.log({{"norms/grad": {{"blocks.0": a, "blocks.1": b}}}}, step)
                        run.log({{"norms/weight/blocks.0": 5 + step / 100}}, step)
    """)
    return daemon


def findings(daemon, run):
    """Those of the loss, once each value that they quote has been compared with the stored point."""
    found = [
        each for each in daemon.get("/api/v1/diagnosis", run=run)["findings"] if "tag" in each["evidence"]
    ]
    for line in (line for each in found for line in each["message"].splitlines()):
        for value, step in re.findall(r"(?:from|to) (\S+) at step (\d+)", line):
            tag = line.rpartition(": ")[2].split()[0]
            assert f"{float(dict(daemon.scalars(run, tag))[int(step)]):.4g}" == value
    return found


@pytest.mark.parametrize("name", [name for name, (_, expected) in FAULTS.items() if expected is not None])
def test_a_wrong_loss_is_traced_to_the_tag_and_the_layer_that_moved_first(daemon, name):
    assert daemon.get("/api/v1/alerts", run=name)["alerts"]
    assert [
        (each["kind"], each["step"], each["evidence"]["first_mover"], each["evidence"]["first_layer"])
        for each in findings(daemon, name)
    ] == FAULTS[name][1]


def test_the_advice_is_about_what_moved_earliest(daemon):
    assert "that layer" in findings(daemon, "a layer, then the norm")[0]["advice"]


def test_layers_that_move_together_are_said_to(daemon):
    assert "2 layers moved at once, at step 300." in findings(daemon, "all layers")[0]["message"]


def test_a_slow_rise_that_came_back_is_a_spike_with_its_layer(daemon):
    assert [each["kind"] for each in daemon.get("/api/v1/alerts", run="hump")["alerts"]] == ["diverged"]
    (found,) = findings(daemon, "hump")
    assert (found["kind"], found["evidence"]["first_layer"]) == ("loss_spike", "blocks.1")
    assert "not come back" not in found["message"]


def test_a_component_that_climbs_slowly_is_named_from_where_it_began(daemon):
    (found,) = findings(daemon, "climb")
    evidence = found["evidence"]
    assert (found["kind"], evidence["first_mover"], evidence["first_layer"]) == ("diverged", "kl_loss", None)
    assert found["step"] == evidence["first_step"] == pytest.approx(400, abs=10)
    assert "leapt" not in found["message"]
