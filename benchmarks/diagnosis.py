"""Plants faults in real training, and counts how often `caboose why` names them first.

python diagnosis.py [--held-out | --gpu | --peer] [--keep DIR] [WORD...]

The words choose cases. With `--keep`, a job that has left its log directory in DIR is only judged again.
`--held-out` runs the jobs on which no rule was tuned, and `--gpu` some jobs on real GPUs. `--peer` asks
TraceML instead, about the faults that it can name. The kinds about a GPU's health use a stand-in for NVML.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from caboose_sidecar.index.database import Index
from caboose_sidecar.query.catalog import RunView
from diagnosis_cases import HELD_OUT, REAL, TUNED, Case
from harness import command_for, daemon, print_table, scratch, verdict
from support import fake_nvml

TARGET = 0.9
LONGEST_SECONDS = 150
DEATHS = ("stuck", "crashed", "out_of_memory", "killed")


def script_of(case: Case) -> list[str]:
    script = "diagnosis_held_out.py" if case.framework == "other" else "diagnosis_jobs.py"
    return command_for(script, case.framework, case.habit, case.strength, case.seconds)


def job_of(case: Case) -> list[str]:
    python, *job = script_of(case)
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={case.ranks}",
    ]
    return [python, *(launcher if case.ranks > 1 else []), *job]


def train(case: Case, logdir: Path) -> None:
    with scratch() as place:
        root = Path(place.directory).parent
        place.env |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "DIAGNOSIS_DEVICE": case.device}
        if case.habit in ("hot GPU", "shared GPU"):  # the stand-in's third GPU is throttled by heat
            place.env |= fake_nvml.install(root / "nvml") | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
            is_hot = case.habit == "hot GPU"
            place.env |= {
                "CUDA_VISIBLE_DEVICES": "2" if is_hot else "0",
                "FAKE_NVML_OTHERS": "0" if is_hot else "1",
            }
        job = ["timeout", str(LONGEST_SECONDS), *job_of(case)]  # its SIGTERM makes torchrun end the ranks
        with daemon(place):
            done = subprocess.run(job, env=place.env, cwd=root, capture_output=True, text=True)
        if bool(done.returncode) == (case.expected in DEATHS):
            shutil.copytree(place.directory, logdir)
        else:
            print(f"{case.name} ended with {done.returncode}:\n{done.stderr}", file=sys.stderr)


def judge(case: Case, logdir: Path) -> tuple[bool, str]:
    """From the log directory alone, after the job and its daemon have gone."""
    if not logdir.exists():
        return False, "the job itself did not go as planned"
    with tempfile.TemporaryDirectory() as cache:
        why = [
            sys.executable,
            "-m",
            "caboose_sidecar",
            "why",
            "--json",
            "--logdir",
            logdir,
            "--cache-dir",
            cache,
        ]
        findings = json.loads(subprocess.check_output(why))["findings"]
        with RunView(Index(str(logdir), cache), "job") as view:
            alerts = [f"alert {each.kind}" for each in view.latest_alerts(100)]
    named = [each["kind"] + (f", rank {each['rank']}" if case.ranks > 1 else "") for each in findings]
    if case.expected is None:
        return not (named or alerts), "; ".join(named + alerts) or "nothing"
    first = next(((each["kind"], each["rank"]) for each in findings), None)
    return first == (case.expected, case.rank), "; ".join(named) or "nothing"


def train_all(logdirs: dict[Case, Path]) -> None:
    """As many at a time as there are cores for their ranks."""
    cores = len(os.sched_getaffinity(0))
    at_a_time = {
        case: 1 if case.is_alone or case.device == "GPU" else max(cores // case.ranks, 1)
        for case, logdir in logdirs.items()
        if not logdir.exists()
    }
    for count in sorted(set(at_a_time.values()), reverse=True):
        cases = [case for case in at_a_time if at_a_time[case] == count]
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(train, cases, map(logdirs.get, cases)))


def real_cases() -> list[Case]:
    import torch

    gpus = torch.cuda.device_count()
    if left_out := [each.name for each in REAL if each.ranks > gpus]:
        print(f"With {gpus} GPUs, these are left out: {'; '.join(left_out)}\n")
    return [each for each in REAL if each.ranks <= gpus] or sys.exit("torch sees no GPU.")


def traceml_verdict(case: Case) -> str:
    """It instruments the job itself, so Caboose is off."""
    _, script, *arguments = script_of(case)
    with (
        scratch() as place,
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        ports = [
            f"--{name}-port={each.getsockname()[1]}"
            for name, each in (("master", one), ("aggregator", other))
        ]
        one.close(), other.close()
        root = Path(place.directory).parent
        command = [
            Path(sys.executable).with_name("traceml"),
            "run",
            script,
            *ports,
            f"--nproc-per-node={case.ranks}",
        ]
        env = place.env | {"CABOOSE_DISABLED": "1", "DIAGNOSIS_PEER": "1", "GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run([*command, "--args", *arguments], env=env, cwd=root, capture_output=True, check=True)
        (summary,) = root.rglob("final_summary.json")
        found = json.loads(summary.read_text())["primary_diagnosis"]
    return f"{found['kind']}: {found['summary']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    for flag in ("--held-out", "--gpu", "--peer"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("words", nargs="*")
    options, began = parser.parse_args(), time.monotonic()
    cases = [
        each
        for each in (real_cases() if options.gpu else HELD_OUT if options.held_out else TUNED)
        if any(word in f"{each.name} {each.expected}" for word in options.words or [""])
    ]
    if options.peer:
        shared = [
            each for each in cases if each.expected in ("input_bound", "straggler") and each.device == "CPU"
        ]
        return print_table(["Job", "TraceML"], [[each.name, traceml_verdict(each)] for each in shared])
    with tempfile.TemporaryDirectory() as temporary:
        logdirs = {case: (options.keep or Path(temporary)).resolve() / case.name for case in cases}
        train_all(logdirs)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = dict(zip(cases, pool.map(judge, cases, logdirs.values()), strict=True))
    rows = [
        [case.name, case.expected or "nothing", said if ok else f"**{said}**"]
        for case, (ok, said) in results.items()
    ]
    print_table(["Job", "Planted", "Found"], rows)
    faults, healthy = (
        [ok for case, (ok, _) in results.items() if bool(case.expected) == each] for each in (True, False)
    )
    print_table(
        ["", "Measured", "Target"],
        [
            [
                "Faults named first, with their rank",
                f"{sum(faults)} of {len(faults)}",
                f"90%: {verdict(sum(faults) >= TARGET * len(faults))}",
            ],
            [
                "Healthy jobs with no finding and no alert",
                f"{sum(healthy)} of {len(healthy)}",
                f"all: {verdict(all(healthy))}",
            ],
        ],
    )
    print(f"It took {(time.monotonic() - began) / 60:.0f} min.")


if __name__ == "__main__":
    main()
