"""The account of a run's time, against the ledger of a job that is killed, paused and slow to start."""

import json
import subprocess
import sys

from harness import daemon, print_table, scratch, verdict
from support import ledger

SEEDS, KILLS = range(6), 5


def main() -> None:
    errors = []
    with scratch() as place, daemon(place):
        for seed in SEEDS:
            seconds, _ = ledger.play(f"job-{seed}", seed, place.env, KILLS)
            command = [sys.executable, "-m", "caboose_sidecar", "why", f"job-{seed}", "--json"]
            account = json.loads(subprocess.check_output(command, env=place.env))["account"]
            errors.append(ledger.largest_error(account, seconds))
    name = f"The largest error of any part, in {len(SEEDS)} jobs of {KILLS} kills each"
    row = [name, f"{max(errors):.2f} points of the whole", f"at most 2: {verdict(max(errors) <= 2)}"]
    print_table(["", "Measured", "Target"], [row])


if __name__ == "__main__":
    main()
