"""One scrape: first what the daemon holds in memory, then what takes a look at the files."""

from __future__ import annotations

import concurrent.futures
import contextlib
import sqlite3
import threading
import time
from collections.abc import Iterator

from prometheus_client import Metric, ProcessCollector, generate_latest

from caboose import __version__
from caboose_sidecar.api.parts import Parts
from caboose_sidecar.api.prometheus import hardware, ranks
from caboose_sidecar.api.prometheus.families import Family, MetricSamples
from caboose_sidecar.api.prometheus.scraped_directories import own_directories
from caboose_sidecar.logdir import layout

_FILES_SECONDS = 5.0  # half of Prometheus's default timeout

_INFO = Family("caboose_daemon_info", "Always 1.")
_STREAMS = Family("caboose_daemon_streams", "Streams that the daemon takes records from now.")
_RECORDS = Family("caboose_daemon_records_total", "Records written.")
_ADOPTED = Family("caboose_daemon_adopted_journals_total", "Dead processes' journals delivered.")
_REFUSED = Family("caboose_daemon_refused_messages_total", "Messages that were malformed or too new.")
_INGEST_LAG = Family(
    "caboose_daemon_ingest_lag_seconds", "How long the slowest directory's records have waited."
)
_PROBLEMS = Family("caboose_daemon_problems", "Problems that /status names, by kind.")
_COMPLETE = Family("caboose_metrics_complete", "0 if files could not be read in time: ranks are missing.")
_STATE = Family("caboose_destination_state", "1 for the state that a destination is in.")
_SENT = Family("caboose_destination_sent_total", "Records that it has taken.")
_SKIPPED = Family("caboose_destination_skipped_total", "Records that it could not take.")
_LAG_BYTES = Family("caboose_destination_lag_bytes", "Bytes of event files that wait for it.")
_LAG_SECONDS = Family("caboose_destination_lag_seconds", "For how long it has been behind.")


class DaemonCollector:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._followers = parts.forwarding.followers if parts.forwarding else []
        self._process = ProcessCollector(registry=None)
        self._lock = threading.Lock()
        self._reading: concurrent.futures.Future[MetricSamples] | None = None

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        samples, complete = MetricSamples(), False
        # A full or hung disk is just when the rest is wanted.
        with contextlib.suppress(OSError, sqlite3.Error, concurrent.futures.TimeoutError):
            yield from self._shared_reading().result(_FILES_SECONDS)
            complete = True
        samples.add(_COMPLETE, complete)
        self._add_daemon(samples)
        hardware.add_host(samples, self._parts.monitor.report())
        yield from samples
        yield from self._process.collect()

    def _add_daemon(self, samples: MetricSamples) -> None:
        ingest, forwarding = self._parts.ingest, self._parts.forwarding
        samples.add(_INFO, 1, version=__version__, host=layout.host_name())
        samples.add(_STREAMS, len(ingest.intake.streams))
        samples.add(_RECORDS, ingest.intake.records)
        samples.add(_ADOPTED, ingest.services.adopted)
        samples.add(_REFUSED, ingest.refused_messages)
        lags = ingest.lags()
        samples.add(_INGEST_LAG, max(time.monotonic() - ingest.turned_at, *lags.values(), 0))
        writes = len(ingest.intake.problems) + len(lags)
        samples.add(_PROBLEMS, writes, kind="writing")
        samples.add(_PROBLEMS, max(len(ingest.problems()) - writes, 0), kind="refusal")
        samples.add(_PROBLEMS, len(forwarding.problems()) if forwarding else 0, kind="destination")
        for follower in self._followers:
            samples.add(_STATE, 1, destination=follower.spec.name, state=follower.state)
            samples.add(_SENT, follower.sent, destination=follower.spec.name)
            samples.add(_SKIPPED, follower.skipped, destination=follower.spec.name)

    def _shared_reading(self) -> concurrent.futures.Future[MetricSamples]:
        """Scrapes join the one under way, so a hung filesystem holds one thread, and not the exit."""
        with self._lock:
            if self._reading is None or self._reading.done():
                self._reading = concurrent.futures.Future()
                threading.Thread(
                    target=self._read, args=(self._reading,), name="metrics", daemon=True
                ).start()
            return self._reading

    def _read(self, reading: concurrent.futures.Future[MetricSamples]) -> None:
        try:
            reading.set_result(self._parts.index.repairing(self._from_files))
        except Exception as error:  # raised again in each scrape that waits
            reading.set_exception(error)

    def _from_files(self) -> MetricSamples:
        samples = MetricSamples()
        ranks.add_ranks(samples, self._parts, own_directories(self._parts.ingest.intake))
        for follower in self._followers:
            lag_bytes, lag_seconds = follower.lag()
            samples.add(_LAG_BYTES, lag_bytes, destination=follower.spec.name)
            samples.add(_LAG_SECONDS, lag_seconds, destination=follower.spec.name)
        return samples
