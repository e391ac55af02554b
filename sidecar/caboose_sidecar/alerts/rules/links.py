"""An InfiniBand or RoCE link that goes down. A port that has never been seen up may have no cable."""

from __future__ import annotations

from caboose_sidecar.alerts.episodes import Condition, EpisodeBook
from caboose_sidecar.alerts.rule import HostSample


class LinkDown:
    def __init__(self) -> None:
        self._seen_up: set[str] = set()
        self._downs: dict[str, int] = {}  # at the last sample, since a link can be back by the next

    def check(self, host: HostSample, episodes: EpisodeBook) -> None:
        conditions = []
        for link in host.report.links:
            before = self._downs.get(link.name, 0)
            self._downs[link.name] = link.downs or 0
            if link.name in self._seen_up and (not link.is_up or self._downs[link.name] > before):
                what = "went down, and is up again" if link.is_up else "is down"
                advice = "Check its cable and its switch."
                message = f"The RDMA link {link.name} of {host.report.host} {what}. {advice}"
                conditions.append(Condition("link", link.name, message))
            if link.is_up:
                self._seen_up.add(link.name)
        episodes.follow("link", conditions, host.number, None)
