"""Makes `report_to="caboose"` work. transformers has no official way to add a name."""

from __future__ import annotations

from transformers.integrations import integration_utils

from caboose.integrations._guards import guarded
from caboose.integrations.transformers._callback import CabooseCallback


class ReportToCaboose(CabooseCallback):
    _gives_way = True


@guarded
def register() -> None:
    integration_utils.INTEGRATION_TO_CALLBACK.setdefault("caboose", ReportToCaboose)
