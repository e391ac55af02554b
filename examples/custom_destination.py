"""From this directory: caboose serve --destination python:custom_destination.BestLoss"""

from caboose_sidecar.destinations import Destination


class BestLoss(Destination):
    def __init__(self) -> None:
        self.best: dict[str, float] = {}

    def log_metrics(self, run: str, metrics: dict[str, float], step: int) -> None:
        if "loss" in metrics and metrics["loss"] < self.best.get(run, float("inf")):
            self.best[run] = metrics["loss"]
            print(f"{run}: best loss so far, {metrics['loss']:.4g}, at step {step}")
