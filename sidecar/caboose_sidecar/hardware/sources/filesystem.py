"""Space on one filesystem. A source of its own, because asking a dead NFS server blocks for good."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from caboose_sidecar.hardware.source import Sample, Trainer, Watch
from caboose_sidecar.readings import GIB, Reading, by_tag


class FilesystemSource(NamedTuple):
    path: Path
    available: Reading
    share: Reading

    def sample(self, trainers: Mapping[Watch, Trainer]) -> Sample:
        try:
            usage = psutil.disk_usage(str(self.path))
        except OSError as error:
            return Sample(f"Cannot read the space at {self.path}: {error.strerror}.", "failed")
        if not usage.total:
            return Sample(f"The filesystem at {self.path} states no size.", "absent")
        values = by_tag({self.available: usage.free / GIB, self.share: usage.percent})
        return Sample(f"Reading the space at {self.path}.", host=values, runs=dict.fromkeys(trainers, values))
