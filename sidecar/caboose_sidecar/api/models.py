"""The shapes of queries and answers, as the OpenAPI page shows them."""

from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from caboose_sidecar.hardware.report import HardwareReport
from caboose_sidecar.index.series_ids import KINDS_OF_SERIES
from caboose_sidecar.query.alerts import AlertReport, FullAlertReport
from caboose_sidecar.query.curves import Curve
from caboose_sidecar.query.groups import Group
from caboose_sidecar.query.listed_runs import ListedRun
from caboose_sidecar.query.output_formats import Number
from caboose_sidecar.query.overview import Indexing
from caboose_sidecar.query.runs import RunReport
from caboose_sidecar.query.study import Column
from caboose_sidecar.query.visibility import HIGHEST_STEP, LOWEST_STEP

Step = Annotated[int, Field(ge=LOWEST_STEP, le=HIGHEST_STEP)]
Rank = Annotated[int, Field(ge=0)]


class StrictQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not give a plausible answer


class RunQuery(StrictQuery):
    run: str


class TagQuery(RunQuery):
    tag: str
    start: Step | None = Field(None, description="The first step, inclusive.")
    end: Step | None = Field(None, description="The last step, inclusive.")

    def steps(self) -> tuple[int, int]:
        return (
            LOWEST_STEP if self.start is None else self.start,
            HIGHEST_STEP if self.end is None else self.end,
        )


@dataclass
class Probe:
    status: str


@dataclass
class Problem:
    detail: str


@dataclass
class NoSuch(Problem):
    near: list[str]


@dataclass
class Runs:
    runs: list[ListedRun]
    next: str | None
    columns: list[Column]
    differing: list[str]  # the settings and labels that tell this page's runs apart


@dataclass
class Groups:
    groups: list[Group]
    columns: list[Column]


@dataclass
class Curves:
    curves: list[Curve]


@dataclass
class AboutTags:
    main: list[str]  # training's loss, or failing that another of its scalars; then evaluation's loss
    main_loss: str | None  # the one to compare runs by
    ranks: list[int]
    axes: dict[str, str]  # for some scalars, the tag that their charts have as `x`
    resumes: list[int]  # the steps at which later launches took up its curves
    earlier: dict[str, int]  # scalars of other settings, which are no results of the run, with their attempts


Tags = make_dataclass("Tags", [(kind, list[str]) for kind in KINDS_OF_SERIES], bases=(AboutTags,))


@dataclass
class Scalars:
    steps: list[int]
    times: list[float]
    values: list[Number]
    x: list[Number | None] = field(default_factory=list)
    attempts: list[int | None] = field(default_factory=list)  # with `history=all`, of one rank and unthinned


@dataclass
class Table:
    columns: list[str]
    rows: list[list[Any]]


@dataclass
class Texts:
    steps: list[int]
    times: list[float]
    values: list[str | Table]


@dataclass
class Alerts:
    alerts: list[FullAlertReport]
    next: str | None


@dataclass
class DestinationStatus:
    name: str
    level: str
    state: str
    lag_bytes: int
    lag_seconds: float
    sent: int
    skipped: int
    last_error: str | None
    last_error_time: float | None


@dataclass
class Daemon:
    version: str
    pid: int
    url: str
    tensorboard: str | None  # the URL of the one that it runs
    addresses: list[str]
    spool: str
    self_started: bool
    uptime_seconds: float
    streams: int
    records: int
    adopted_journals: int
    refused_messages: int
    destinations: list[DestinationStatus]
    indexing: Indexing | None
    problems: list[str]


@dataclass
class Status:
    logdir: str
    runs: list[RunReport]
    hardware: HardwareReport
    alerts: list[AlertReport]
    daemon: Daemon
