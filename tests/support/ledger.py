"""A job that is killed, paused and slow to start at random, with its own ledger of where its time went."""

import random
import signal
import subprocess
import sys
import time
from collections import Counter

_TRAINER = """
import ast, sys, time
name, resumed, last, imports, loading, pause_after, pause, step_seconds, style = ast.literal_eval(sys.argv[1])
time.sleep(imports)
import caboose
run = caboose.init(name, resume_step=resumed or None if style != "undeclared" else None)
run.log({"parameters": 1e6})
time.sleep(loading)
for step in range(resumed + 1, last + 1):
    began = time.time()
    time.sleep(step_seconds)
    run.progress(step, last) if style == "progress" else run.log({"loss": 1 / step}, step=step)
    print(step, began, time.time(), flush=True)
    if step == pause_after:
        print("pause", time.time(), 0, flush=True)
        time.sleep(pause)
run.close(0)
"""


def play(name, seed, env, kills=3, steps=150, step_seconds=0.02):
    """The seconds of each part, and the steps that were redone. Each launch takes about `steps`."""
    choose, seconds, done = random.Random(seed), Counter(), {}
    style = ("declared", "undeclared", "progress")[seed % 3]
    resumed, ended, steps_redone = 0, None, 0
    for launch in range(kills + 1):
        count = choose.randint(steps // 2, 3 * steps // 2)
        last, pause_after = resumed + count, resumed + choose.randint(5, count - 5)
        pause = choose.uniform(1.5, 3) if launch % 2 == seed % 2 else 0
        delays = choose.uniform(0.2, 1.5), choose.uniform(0, 1.5)
        plan = name, resumed, last + 1000 * (launch < kills), *delays, pause_after, pause, step_seconds, style
        before = time.time()
        seconds["down"] += before - (ended or before)
        part = "starting"
        with subprocess.Popen(
            [sys.executable, "-c", _TRAINER, repr(plan)],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            for line in process.stdout:
                word, began, ended = line.split()
                if word == "pause":
                    part = "stalled"
                    continue
                step, began, ended = int(word), float(began), float(ended)
                seconds[part] += began - before
                done[step], before, part = ended - began, ended, "training"
                if step == last and launch < kills:
                    process.kill()
            assert process.wait() == (-signal.SIGKILL if launch < kills else 0), process.stderr.read()
        if launch < kills:
            resumed = last - choose.randint(count // 10, count // 2)
            seconds["redone"] += sum(lost := [done.pop(each) for each in list(done) if each > resumed])
            steps_redone += len(lost)
            time.sleep(choose.uniform(0.2, 2))
    seconds["training"] += sum(done.values())
    return seconds, steps_redone


def largest_error(account, seconds):
    """Of any part, in points of the whole."""
    names = {*seconds, *account["seconds"]}
    return 100 * max(abs(account["seconds"].get(n, 0) - seconds[n]) for n in names) / seconds.total()
