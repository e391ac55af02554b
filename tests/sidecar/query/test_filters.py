"""Filters, differing settings and directions, on settings as people really store and type them."""

from types import SimpleNamespace

import numpy as np
import pytest

from caboose_sidecar.errors import BadQuestion
from caboose_sidecar.query.catalog import NotFound
from caboose_sidecar.query.filters import Filter
from caboose_sidecar.query.goals import goal_of
from caboose_sidecar.query.groups import grouped
from caboose_sidecar.query.matching import said_of
from caboose_sidecar.query.run_keys import RunKeys


def run(name, state="finished", step=100, size=1000, labels=None, **config):
    return SimpleNamespace(name=name, state=state, step=step, bytes=size, labels=labels or {}, config=config)


RUNS = [
    run(
        "a",
        lr=1e-4,
        layers=[64, 64],
        flag=True,
        opt={"name": "adam", "eps": 1e-8},
        version="1.10",
        seed=2**53,
    ),
    run("b", lr="1e-4", layers=[64], flag=1.0, opt={"name": "sgd"}, version="1.1", seed=2**53 + 1),
    run("c", lr=float(np.float32(1e-4)), layers="[64, 64]", flag="False", model={"name": "t5"}, clip=None),
    run("d", "failed", 20_000, 3 << 30, {"variant": "big one", "tags": ["x", "y"]}, lr=0.1, flag=0),
    run("lr=0.015", "running", None),
]


def kept(*conditions, words=""):
    return "".join(each.name[0] for each in Filter(conditions, words).kept(RUNS))


@pytest.mark.parametrize(
    ("condition", "names"),
    [
        *[
            (each, "abc")
            for each in ("lr=0.0001", "lr=1E-4", " lr == .0001 ", "lr!=0.1", "lr<0.1", "lr<=1e-4")
        ],
        ("lr>=0.01", "d"),
        ("lr>=1e-4", "abcd"),
        ("lr<1e-4", ""),
        *[(f"layers={each}", "ac") for each in ("[64,64]", "[64, 64]", "(64, 64)")],
        ("layers=[64]", "b"),
        ("layers=64", "ab"),
        ("flag=true", "ab"),
        ("flag=False", "cd"),
        ("clip=None", "c"),
        ("eps=1e-8", "a"),
        ("opt.name='adam'", "a"),
        ("config.opt.name=s*", "b"),
        ("version=1.1", "b"),
        ("seed=9007199254740993", "b"),
        ("variant=big one", "d"),
        ("labels.tags=y", "d"),
        ("state=Failed", "d"),
        ("state!=finished", "dl"),
        *[(each, "d") for each in ("step>10k", "step>=20,000", "step=20_000", "bytes>1GB", "bytes>=3GiB")],
    ],
)
def test_a_condition_takes_values_as_people_type_them(condition, names):
    assert kept(condition) == names


def test_words_are_conditions_states_or_parts_of_names():
    assert (kept(words="finished lr <= 0.1 layers=[64, 64]"), kept(words="0.015")) == ("ac", "l")
    assert (kept(words="lr=0.01"), kept("lr<1", "flag=1")) == ("", "ab")


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("lr", "is not KEY=VALUE"),
        ("=1", "is not KEY=VALUE"),
        ("lr>big", "needs a number after >"),
        ("layer=64", "near matches: 'layers'"),
        ("name=adam", "could be 'opt.name' or 'model.name'"),
        ("state=done", "the states are finished"),
        ("variant>1", "> needs numbers"),
        ("lr=>0.1", "is a number in all of these runs"),
        ("lr=0.1,flag=true", "is a number in all of these runs"),
    ],
)
def test_a_condition_that_makes_no_sense_is_an_error_with_its_cause(condition, cause):
    with pytest.raises((BadQuestion, NotFound), match=cause):
        kept(condition)


def test_only_settings_that_differ_between_the_runs_that_have_them_are_named():
    assert list(RunKeys(RUNS[:3]).differing()) == ["layers", "flag", "opt.name", "version", "seed"]
    assert RunKeys([run("a", lr=1, depth=2), run("b", lr=2, depth=2), run("c")]).differing() == {
        "lr": [1, 2, ...]
    }


def test_the_forms_of_one_value_make_one_group_and_runs_without_it_another():
    groups = [(each.key["lr"], each.runs) for each in grouped(RUNS, ["lr"])]
    assert groups == [(1e-4, ["a", "b", "c"]), (0.1, ["d"]), (None, ["lr=0.015"])]


@pytest.mark.parametrize(
    ("tag", "falls", "declared", "goal"),
    [
        *[(tag, True, None, ("min", "name")) for tag in ("val_SMAPE", "val_lpips", "val_eer")],
        *[(tag, False, None, ("min", "name")) for tag in ("Loss/val", "reward_loss", "valLoss", "eval/RMSE")],
        ("error/top1_acc", True, None, ("max", "name")),
        ("losses/explained_variance", False, None, ("max", "curves")),
        ("val_CRPS", True, None, ("min", "curves")),
        ("val_loss", True, "max", ("max", "declared")),
        ("loss/kl", None, None, ("min", "name")),
        ("score", None, None, ("max", "default")),
    ],
)
def test_a_direction_is_declared_or_else_plain_from_the_name_or_else_measured(tag, falls, declared, goal):
    summary = SimpleNamespace(min_step={True: 9, False: 1, None: 5}[falls], max_step=5)
    runs = [SimpleNamespace(summary={tag: summary}, goals={tag: declared} if declared else {})]
    assert goal_of(tag, runs) == goal


def test_the_narrowest_declaration_holds():
    said = {"*": "max", "val/*": "min", "val/acc": "max"}
    assert [said_of(tag, said) for tag in ("x", "val/crps", "val/acc")] == ["max", "min", "max"]
