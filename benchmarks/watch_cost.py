"""What `watch` adds to a training step at its default. With no GPU it runs on the CPU.

The default is too cheap to time directly. So its cost is that of reading the norms, spread over the steps
between two readings, plus that of hooks that have nothing to do.

python benchmarks/watch_cost.py [ROUNDS]
"""

import random
import sys
from time import perf_counter

from harness import daemon, print_table, results_of, scratch, verdict
from trainer_step import difference, median_and_interval

ROUNDS, EVERY, NEVER = 100, 100, 10**9
# Blocks, width and tokens in a batch. The first is the worst case, with many layers that have little to do.
MODELS = {"24 tiny blocks": (24, 16, 8), "4 blocks of width 256": (4, 256, 256)}


def measure(rounds: int, directory: str) -> None:
    import torch

    import caboose
    from caboose.integrations.torch import watch

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    run, order, times = caboose.init("watched", logdir=directory), random.Random(0), []
    for blocks, width, tokens in MODELS.values():
        layers = (torch.nn.TransformerEncoderLayer(width, 4, 4 * width) for _ in range(blocks))
        model, batch = torch.nn.Sequential(*layers).to(device), torch.randn(tokens, width, device=device)
        optimizer = torch.optim.AdamW(model.parameters())
        for number in range(rounds + 1):  # the first warms up
            seconds = {}
            for every in order.sample((NEVER, 1), 2):
                watch(model, every)
                wait()
                start = perf_counter()
                model(batch).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
                wait()
                seconds[every] = perf_counter() - start
            times += [seconds[NEVER] * 1e6, seconds[1] * 1e6] if number else []
    # A whole step of an optimizer with nothing to train bounds the cost of the idle hooks.
    watch(model, NEVER)
    idle, start = torch.optim.SGD([torch.zeros(1)]), perf_counter()
    for _ in range(1000):
        idle.step()
    print("result", (perf_counter() - start) * 1e3, *times)
    run.close()


def main(rounds: int) -> None:
    with scratch() as place, daemon(place):
        idle, *times = results_of(__file__, place, "measure", rounds, place.directory)
    rows, shares = [], []
    for number, name in enumerate(MODELS):
        own = times[2 * number * rounds : 2 * (number + 1) * rounds]
        step, reading = median_and_interval(own[::2])[0], difference(own[1::2], own[::2])[0]
        shares.append((idle + reading / EVERY) / step)
        rows.append([name, f"{step:,.0f}", f"{reading:,.0f}", f"{idle:.0f}", f"{shares[-1]:.2%}"])
    print_table(["Model", "µs a step", "µs a reading", "µs of idle hooks, at most", "Share of a step"], rows)
    print(f"Target, under 1%: {verdict(max(shares) < 0.01)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(int(sys.argv[2]), sys.argv[3])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
