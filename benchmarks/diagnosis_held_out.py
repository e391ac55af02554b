"""The diagnosis benchmark's second set of jobs: a small language model, in a loop of another style.

python diagnosis_held_out.py other HABIT 0 SECONDS. It runs under torchrun too, on DIAGNOSIS_DEVICE.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import queue
import re
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import caboose
import diagnosis_devices

HABIT, SECONDS = sys.argv[2], float(sys.argv[4])
RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = diagnosis_devices.chosen()
WORDS, BATCH = 64, 8
WIDTH = 16 if isinstance(DEVICE, diagnosis_devices.Gpu) else 128
IS_PIPELINE = "pipeline" in HABIT

torch.set_num_threads(1)
torch.manual_seed(1)
GRAMMAR = (3 * torch.randn(WORDS, WORDS)).softmax(1)
_columns = itertools.accumulate(
    range(255), lambda last, _: GRAMMAR[last].multinomial(1)[:, 0], initial=torch.arange(2048) % WORDS
)
TEXTS = torch.stack(list(_columns), 1)


class Corpus(IterableDataset):
    def __iter__(self) -> Iterator[torch.Tensor]:
        for number in itertools.count(RANK):
            if HABIT == "streaming from a slow store" and number % 32 == 0:
                time.sleep(0.3)
            if HABIT == "a corrupt shard in a worker" and RANK == 1 and number > 40 * BATCH:
                raise EOFError("Compressed file ended before the end-of-stream marker was reached")
            yield TEXTS[number % len(TEXTS)]


def assemble(texts: list[torch.Tensor]) -> torch.Tensor:
    for text in texts if HABIT == "tokenising in collate" else ():
        re.findall(r"\d+|\s", " ".join(map(str, text.tolist() * 50)))
    return torch.stack(texts)


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0, batch_first=True)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(text.shape[1])
        return DEVICE.work(self.head(self.block(self.embedding(text), mask, is_causal=True)))


class Experiment:
    def __init__(self) -> None:
        self.model = self.parallel = LanguageModel()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 2e-3)
        self.groups, self.kept, self.has_happened = [], [], False
        if WORLD > 1:
            DEVICE.join()
        if HABIT == "a lock in a row of a grid":
            groups = {ranks: DEVICE.new_group(list(ranks)) for ranks in ((0, 1), (2, 3), (0, 2), (1, 3))}
            self.groups = [group for ranks, group in groups.items() if RANK in ranks]
        elif WORLD > 1 and not IS_PIPELINE:
            self.parallel = DEVICE.parallel(self.model)
        if HABIT == "a constant that changes":
            torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
            self.scale = torch.compile(
                lambda x, name: x * (1 + 1 / len(name)), backend="aot_eager", dynamic=False
            )
        self.run = caboose.init("job")

    @torch.no_grad()
    def validate(self, words: int) -> float:
        text = TEXTS[:1, :1]
        for _ in range(words):
            word = self.model(text[:, -32:])[0, -1].softmax(0).multinomial(1).item()
            text = torch.cat([text, torch.tensor([[word]])], 1)
        return text.unique().numel() / WORDS

    def loss_of(self, text: torch.Tensor, step: int, part: float) -> torch.Tensor:
        is_long = (HABIT == "longer sequences on one rank" and RANK == 0) or (
            HABIT == "a curriculum of longer sequences" and part > 0.4
        )
        text = text[:, : 256 if is_long else 33]
        logits = self.parallel(text[:, :-1])
        if HABIT == "a constant that changes":
            logits = self.scale(logits, "x" * (1000 + step // 5))
        if HABIT == "an overflow in half precision" and part > 0.5:
            logits = (1e5 * logits).half().float()
        return nn.functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())

    def once(self, part: float, rank: int = 0) -> bool:
        is_due = part > 0.3 and rank == RANK and not self.has_happened
        self.has_happened |= is_due
        return is_due

    def after_step(self, step: int, part: float, loss: torch.Tensor) -> None:
        match HABIT:
            case "optimizer state every few steps" if step % 3 == 0:
                state = {"optimizer": self.optimizer.state_dict(), "average": torch.zeros(2**24)}
                torch.save(state, "state.pt")
            case "sampling text every few steps" if step % 10 == 0:
                self.run.log({"val/variety": self.validate(60)}, step)
            case "one long generation" if self.once(part):
                self.run.log({"val/variety": self.validate(1500)}, step)
            case "an evaluation on rank 0" if self.once(part):
                self.run.log({"val/variety": self.validate(5000)}, step)
            case "one rank writes to a slow log" if RANK == 0:
                time.sleep(0.1)
            case "a progress bar on rank 0" if RANK == 0:
                print(f"\rstep {step}, loss {loss.item():.3f}", end="")
            case "a replay buffer of objects":
                self.kept.append([{"state": [number]} for number in range(15_000)])
                del self.kept[:-20]
            case "keeping every batch" if len(self.kept) < 100 * part:
                self.kept.append(torch.ones(2**21))
            case "a cache that fills once" if len(self.kept) < min(400 * part, 60):
                self.kept.append(torch.ones(2**20))
            case "a rate that warms up without end" if part > 0.4:
                self.optimizer.param_groups[0]["lr"] = 2e-3 * 2000 ** min(4 * (part - 0.4), 1)
            case "a queue that nobody fills" if self.once(part):
                signal.alarm(30)  # as a scheduler's time limit would
                queue.Queue().get()
            case "a collective on one rank only" if self.once(part):
                DEVICE.barrier()
            case "a lock in a row of a grid" if self.once(part, 3):
                threading.Semaphore(0).acquire()
            case "a stage of a pipeline stops" if self.once(part, 1):
                threading.Event().wait(25)
            case "one very long sample" if self.once(part):
                self.model(torch.zeros(1, 2**23, dtype=torch.long))
            case "a segmentation fault" if self.once(part, 1):
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ctypes.string_at(0)

    def exchange(self) -> None:
        for group in self.groups:
            DEVICE.all_reduce(group)
        for source, target in itertools.pairwise(range(WORLD)) if IS_PIPELINE else ():
            if RANK in (source, target):
                activations = torch.zeros(BATCH, WIDTH)
                dist.send(activations, target) if source == RANK else dist.recv(activations, source)

    def main(self) -> None:
        workers = int(
            HABIT in ("persistent workers", "streaming from a slow store", "a corrupt shard in a worker")
        )
        batches = iter(
            DataLoader(
                Corpus(), BATCH, collate_fn=assemble, num_workers=workers, persistent_workers=workers > 0
            )
        )
        began = functools.cache(time.monotonic)
        for step in itertools.count(1):
            part = -(began() - time.monotonic()) / SECONDS
            for _ in range(4 if HABIT == "gradient accumulation" else 1):
                (loss := self.loss_of(next(batches), step, part)).backward()
            self.exchange()
            self.optimizer.step()
            self.optimizer.zero_grad()
            if RANK == 0:
                self.run.log({"train/loss": loss, "train/lr": self.optimizer.param_groups[0]["lr"]}, step)
            self.after_step(step, part, loss)
            if diagnosis_devices.is_last_step(step, part >= 1):
                break
        loss.item()  # which waits for the last collectives


if __name__ == "__main__":
    Experiment().main()
