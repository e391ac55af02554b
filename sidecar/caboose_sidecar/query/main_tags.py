"""The scalars that are shown when the user has chosen none."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from caboose_sidecar.readings import DAEMON_TAGS
from caboose_sidecar.tag_roles import by_interest, is_loss, of_evaluation


class MainTags(NamedTuple):
    main: list[str]  # training's loss, or failing that another of its scalars; then evaluation's loss
    main_loss: str | None  # the one to compare runs by


def main_tags(scalars: Iterable[str]) -> MainTags:
    own = [tag for tag in scalars if not tag.startswith(DAEMON_TAGS)]
    losses = by_interest(filter(is_loss, own))
    training = [tag for tag in losses if not of_evaluation(tag)]
    training = training or by_interest(tag for tag in own if not of_evaluation(tag))
    # Choosing a run by its test loss would spoil that as a result.
    evaluation = sorted(filter(of_evaluation, losses), key=lambda tag: "test" in tag.lower())
    return MainTags(training[:1] + evaluation[:1], next(iter(evaluation + losses), None))
