"""Caboose beside trackio and torch's SummaryWriter: ten scalars a step, each one's best of five rounds."""

from __future__ import annotations

import contextlib
from importlib.metadata import version

from harness import daemon, print_table, results_of, scratch, verdict

ROUNDS = 5
# SummaryWriter's rate does not depend on the count, and it would need a minute a round for the others'.
STEPS = {"caboose": 50_000, "trackio": 50_000, "SummaryWriter": 3_000}

# A measure, which is better, its scale and unit, and how many times better than each peer Caboose must be.
MEASURES = [
    ("Median `log()`", min, 1e6, "{:,.2f} µs", {"trackio": 15, "SummaryWriter": 300}),
    ("Points a second, until `flush` returns", max, 1, "{:,.0f}", {"trackio": 10, "SummaryWriter": 100}),
    ("Import plus `init`", min, 1e3, "{:,.0f} ms", {"trackio": 8}),
]


def one_round(name: str) -> list[float]:
    with scratch() as place, daemon(place) if name == "caboose" else contextlib.nullcontext():
        return results_of("contenders.py", place, name, place.directory, STEPS[name])


def main() -> None:
    # In turns, so that a busy minute on the machine falls on all three.
    rounds = [{name: one_round(name) for name in STEPS} for _ in range(ROUNDS)]
    rows = []
    for column, (measure, best_of, scale, form, targets) in enumerate(MEASURES):
        best = {name: best_of(each[name][column] for each in rounds) for name in STEPS}
        row = [measure, *(form.format(figure * scale) for figure in best.values())]
        for peer in ("trackio", "SummaryWriter"):
            ratio = best[peer] / best["caboose"] if best_of is min else best["caboose"] / best[peer]
            target = (
                f" (target {targets[peer]}: {verdict(ratio >= targets[peer])})" if peer in targets else ""
            )
            row.append(f"{ratio:.1f} times{target}")
        rows.append(row)
    peers = [f"trackio {version('trackio')}", f"SummaryWriter (torch {version('torch')})"]
    print_table(["", "Caboose", *peers, "Against trackio", "Against SummaryWriter"], rows)


if __name__ == "__main__":
    main()
