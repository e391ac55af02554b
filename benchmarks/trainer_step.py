"""What CabooseCallback (samples off) and the stock TensorBoard callback add to a step at logging_steps=1.

A callback's cost is far less than a machine's drift between two long runs. So three Trainers of a tiny
model take turns at short trainings, in shuffled order, and only times from the same round are compared.
A time is the wall clock over whole steps, so it includes the forward hook and background threads.

python benchmarks/trainer_step.py [ROUNDS]
"""

from __future__ import annotations

import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import harness

ROUNDS = 60
WARM_UP_STEPS, TIMED_STEPS = 20, 100
CONTENDERS = ("no callback", "TensorBoardCallback", "CabooseCallback(samples=0)")


def trainings(output_dir: str) -> list[Callable[[], float]]:
    """For each contender, a function that trains and returns the seconds of a step."""
    import torch
    from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
    from transformers.integrations import TensorBoardCallback

    import caboose
    from caboose.integrations.transformers import CabooseCallback

    class Regression(torch.nn.Linear):
        """With two loss components, which only Caboose has the work of logging."""

        def forward(self, x: Any, labels: Any) -> dict[str, Any]:
            fit, decay = (super().forward(x) - labels).square().mean(), self.weight.square().mean()
            return {"loss": fit + decay, "fit_loss": fit, "decay_loss": decay}

    def let_daemon_catch_up() -> None:
        if (run := caboose.current()) and not run.flush(timeout=60):
            sys.exit("the daemon did not take the records")

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            if state.global_step == 1:
                let_daemon_catch_up()  # on the start of a run, which is no cost of a step
            elif state.global_step == WARM_UP_STEPS:
                self.start = time.perf_counter()
            elif state.global_step == WARM_UP_STEPS + TIMED_STEPS:
                self.seconds = (time.perf_counter() - self.start) / TIMED_STEPS

    def training(*callbacks: Any) -> Callable[[], float]:
        steps, stopwatch = WARM_UP_STEPS + TIMED_STEPS + 1, Stopwatch()
        settings = {"logging_steps": 1, "save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        args = TrainingArguments(output_dir, max_steps=steps, use_cpu=True, **settings)
        rows = [{"x": x, "labels": x[:1]} for x in torch.randn(steps * args.train_batch_size, 8)]
        trainer = Trainer(Regression(8, 1), args, train_dataset=rows, callbacks=[stopwatch, *callbacks])
        trainer.remove_callback(PrinterCallback)

        def train() -> float:
            trainer.train()
            let_daemon_catch_up()  # or its work for one contender falls into the next one's time
            return stopwatch.seconds

        return train

    torch.set_num_threads(1)
    return [training(), training(TensorBoardCallback()), training(CabooseCallback(samples=0))]


def measure(rounds: int, output_dir: str) -> None:
    contenders, order, times = trainings(output_dir), random.Random(0), []
    for _ in range(rounds + 1):
        seconds = {each: contenders[each]() for each in order.sample(range(len(contenders)), len(contenders))}
        times.append([seconds[each] for each in sorted(seconds)])
    print("result", *(each * 1e6 for one_round in times[1:] for each in one_round))


def median_and_interval(values: list[float]) -> tuple[float, float, float]:
    """With the median's 95% bootstrap interval."""
    draw = random.Random(0)
    medians = sorted(statistics.median(draw.choices(values, k=len(values))) for _ in range(2000))
    return statistics.median(values), medians[50], medians[-51]


def difference(first: list[float], second: list[float]) -> tuple[float, float, float]:
    return median_and_interval([one - other for one, other in zip(first, second, strict=True)])


def shown(median: float, low: float, high: float) -> str:
    return f"{median:+.0f} ({low:+.0f} to {high:+.0f})"


def main(rounds: int) -> None:
    with harness.scratch() as place, harness.daemon(place):
        times = harness.results_of("trainer_step.py", place, "measure", rounds, f"{place.directory}-out")
    bare, stock, ours = series = [times[each :: len(CONTENDERS)] for each in range(len(CONTENDERS))]
    harness.print_table(
        [f"Trainer step, median of {rounds} rounds", "µs a step", "µs added (95% interval)"],
        [
            [name, f"{statistics.median(each):.0f}", "" if each is bare else shown(*difference(each, bare))]
            for name, each in zip(CONTENDERS, series, strict=True)
        ],
    )
    share = difference(ours, bare)[0] / difference(stock, bare)[0]
    harness.print_table(
        ["What Caboose adds, against the stock callback", "Target"],
        [[f"{share:.2f}", f"at most 0.4: {harness.verdict(share <= 0.4)}"]],
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(int(sys.argv[2]), sys.argv[3])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
