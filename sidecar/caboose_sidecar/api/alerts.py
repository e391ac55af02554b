"""Listing alerts."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from caboose_sidecar.api.models import Alerts, NoSuch, StrictQuery
from caboose_sidecar.api.parts import WithParts
from caboose_sidecar.query import alerts
from caboose_sidecar.query.catalog import RunView

router = APIRouter(tags=["alerts"])


class AlertsQuery(StrictQuery):
    run: str | None = Field(None, description="Only this run's.")
    kind: str | None = Field(None, description="Only this kind.")
    limit: int = Field(100, ge=1, le=1000)
    after: float = Field(0, allow_inf_nan=False, description="The `next` of the page before, or a Unix time.")


@router.get("/alerts", name="alerts", responses={404: {"model": NoSuch}})
def list_alerts(parts: WithParts, query: Annotated[AlertsQuery, Query()]) -> Alerts:
    """Alerts, the oldest first."""

    def read() -> Alerts:
        if query.run is None:
            directories, until = list(parts.index.listing().files), None
        else:
            with RunView(parts.index, query.run) as view:
                directories, until = list(view.directories.values()), view.until
        page, more = alerts.later_than(parts.index, directories, query.after, query.kind, query.limit, until)
        return Alerts(page, next=repr(page[-1].time) if more else None)

    return parts.index.repairing(read)
