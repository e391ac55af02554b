"""The jobs of the diagnosis benchmark, and what `caboose why` should say of each."""

from __future__ import annotations

from typing import NamedTuple


class Case(NamedTuple):
    expected: str | None  # None for a healthy job
    framework: str
    habit: str
    strength: float = 0
    ranks: int = 1
    rank: int | None = 0
    device: str = "CPU"
    seconds: float = 23  # a cause must last for 15, and profiles come every 4
    is_alone: bool = False  # a job beside it would be affected, or would lack a core

    @property
    def name(self) -> str:
        how = [self.framework, *[f"{self.ranks} ranks"] * (self.ranks > 1), self.device]
        return f"{self.habit}{f' {self.strength:g}' if self.strength else ''} ({', '.join(how)})"


def on_stand_in(*cases: Case) -> list[Case]:
    return [each._replace(device="stand-in") for each in cases]


def on_both(*cases: Case) -> list[Case]:
    return [*cases, *on_stand_in(*cases)]


# The rules were written with these in view.
TUNED = [
    Case("input_bound", "plain", "slow decoding", 0.015),
    Case("input_bound", "trainer", "late slow decoding", 0.1, seconds=30),
    Case("checkpoint_bound", "trainer", "large checkpoints", 400, is_alone=True),
    Case("eval_bound", "trainer", "frequent evaluations", 60),
    Case("eval_bound", "plain", "inline evaluations", 60),
    Case("straggler", "plain", "slow rank", 0.015, ranks=2, rank=1),
    Case("straggler", "plain", "slow backward", 0.05, ranks=2, rank=1),
    Case("garbage_collection", "lightning", "collections", 3),
    Case("cpu_contention", "plain", "busy neighbours", 1, is_alone=True),
    Case("gpu_throttled", "plain", "hot GPU"),
    Case("gpu_shared", "plain", "shared GPU"),
    Case("memory_growth", "plain", "leak", 20, seconds=32),
    Case("disk_filling", "plain", "filling disk", 100, seconds=32, is_alone=True),
    Case("stuck", "lightning", "hang"),
    Case("crashed", "plain", "error", ranks=2, rank=1, seconds=5),
    Case("out_of_memory", "trainer", "huge tensor", seconds=5),
    Case("killed", "lightning", "kill", seconds=5),
    Case("non_finite", "plain", "log of zero", seconds=5),
    Case("loss_spike", "plain", "bad batch", 8, seconds=15),
    Case("diverged", "plain", "wrong schedule", 1, seconds=15),
    Case(None, "plain", "warm-up", 4),
    Case(None, "plain", "cyclic rate", 0.1),
    Case(None, "plain", "resume", seconds=15),
    Case(None, "gan", "two losses"),
    Case(None, "gan", "one loss", 1),
    Case(None, "reinforce", "policy loss"),
    *on_both(
        Case("input_bound", "lightning", "slow storage", 0.08),
        Case("input_bound", "plain", "short epochs", 0.3),
        Case("checkpoint_bound", "plain", "large checkpoints", 100, is_alone=True),
        Case("eval_bound", "lightning", "frequent evaluations", 150),
        Case("straggler", "plain", "one rank's storage", 0.1, ranks=2, rank=1),
        Case("recompiling", "plain", "changing shapes", 10),
        Case("garbage_collection", "plain", "collections", 2),
        Case("slowdown", "plain", "late slow service", 0.2, seconds=30),
        Case("stuck", "plain", "hang", ranks=2, rank=1, seconds=10),
        Case("stuck", "plain", "hang in a subgroup", ranks=3, rank=2, seconds=10),
        Case("stuck", "plain", "one rank's long evaluation", 100, ranks=2, seconds=10),
        Case("stuck", "plain", "uneven batches", ranks=2, rank=None, seconds=10),
        Case(None, "plain", "compiled"),
        Case(None, "plain", "long evaluations", 5),
        Case(None, "plain", "rare checkpoints", 100, ranks=2),
        Case(None, "plain", "uneven lengths", ranks=2),
        Case(None, "trainer", "uneven lengths"),
        Case(None, "lightning", "validation"),
    ),
    *on_stand_in(
        Case("input_bound", "plain", "slow decoding", 0.08),
        Case("straggler", "plain", "slow rank", 0.08, ranks=2, rank=1),
        Case("crashed", "plain", "lost connection", ranks=2, rank=1, seconds=5),
        Case("out_of_memory", "plain", "NCCL without memory", ranks=2, rank=1, seconds=5),
        Case("killed", "plain", "kill", ranks=4, rank=None, seconds=5),
        Case(None, "plain", "only rank 0 reads its loss", ranks=2),
        Case(None, "plain", "blocking copies"),
        Case(None, "plain", "Accelerate's blocking copies"),
        Case(None, "plain", "loading behind the GPU's work", 0.01),
    ),
]

_FOR_REAL_GPUS = (
    *("slow decoding", "slow rank", "hang", "one rank's long evaluation", "lost connection"),
    *("only rank 0 reads its loss", "blocking copies", "loading behind the GPU's work"),
)
REAL = [
    each._replace(device="GPU")
    for each in TUNED
    if each.device == "stand-in" and each.habit in _FOR_REAL_GPUS
]

# These were written after the rules. Change no rule to suit them: write a new set when one has been seen.
HELD_OUT = [
    Case("input_bound", "other", "tokenising in collate"),
    Case("input_bound", "other", "streaming from a slow store", device="stand-in"),
    Case("checkpoint_bound", "other", "optimizer state every few steps", is_alone=True),
    Case("eval_bound", "other", "sampling text every few steps", device="stand-in"),
    Case("straggler", "other", "longer sequences on one rank", ranks=2, rank=0),
    Case("straggler", "other", "one rank writes to a slow log", ranks=2, rank=0, device="stand-in"),
    Case("recompiling", "other", "a constant that changes"),
    Case("garbage_collection", "other", "a replay buffer of objects"),
    Case("slowdown", "other", "a curriculum of longer sequences", seconds=34),
    Case("memory_growth", "other", "keeping every batch", seconds=32),
    Case("stuck", "other", "a queue that nobody fills", seconds=6),
    Case("stuck", "other", "a collective on one rank only", ranks=2, rank=None, seconds=6, device="stand-in"),
    Case("stuck", "other", "a lock in a row of a grid", ranks=4, rank=3, seconds=6, device="stand-in"),
    Case("stuck", "other", "a stage of a pipeline stops", ranks=3, rank=1, seconds=6),
    Case("crashed", "other", "a corrupt shard in a worker", ranks=2, rank=1, seconds=6, device="stand-in"),
    Case("out_of_memory", "other", "one very long sample", ranks=2, rank=0, seconds=6),
    Case("killed", "other", "a segmentation fault", ranks=2, rank=1, seconds=6),
    Case("non_finite", "other", "an overflow in half precision", seconds=6),
    Case("diverged", "other", "a rate that warms up without end", seconds=15),
    Case(None, "other", "gradient accumulation", ranks=2, device="stand-in"),
    Case(None, "other", "a progress bar on rank 0", ranks=2, device="stand-in"),
    Case(None, "other", "one long generation", device="stand-in", seconds=40),
    Case(None, "other", "persistent workers"),
    Case(None, "other", "a pipeline", ranks=2),
    Case(None, "other", "a cache that fills once", seconds=32),
    Case(None, "other", "an evaluation on rank 0", ranks=2),
]
