"""Why a run is slow, stuck, diverging or dead, and where its time goes."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from caboose_sidecar.alerts.diagnosis.answer import diagnose
from caboose_sidecar.alerts.diagnosis.report import Diagnosis
from caboose_sidecar.api.models import NoSuch, RunQuery
from caboose_sidecar.api.parts import WithParts
from caboose_sidecar.query.profiles import ProfileTree

router = APIRouter(tags=["alerts"])


@router.get("/diagnosis", responses={404: {"model": NoSuch}})
def diagnosis(parts: WithParts, query: Annotated[RunQuery, Query()]) -> Diagnosis:
    """What is wrong with the run's latest attempt, with the main cause first."""
    return parts.ask_run(query.run, lambda view: diagnose(view, parts.ingest.liveness()))


class ProfileQuery(RunQuery):
    rank: int | None = Field(None, ge=0, description="By default the lowest that has stacks.")


@router.get("/profile", responses={404: {"model": NoSuch}})
def profile(parts: WithParts, query: Annotated[ProfileQuery, Query()]) -> ProfileTree:
    """The tree of where the time of the run's latest attempt goes."""
    return parts.ask_run(query.run, lambda view: view.profile(query.rank))
