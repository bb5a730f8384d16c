"""What libmla computed in an engine and what it left, for code, for the log and for Prometheus."""

import os
from collections import Counter
from typing import Any

from mla_tune.engines import logger
from mla_tune.routes import Geometry, Route


class Counters:
    """A call is one layer's attention in one step."""

    def __init__(self) -> None:
        self.by_route: Counter[str] = Counter()  # calls that libmla computed
        self.passed: Counter[str] = Counter()  # calls that went to the stock path, by reason
        self.routes: dict[Geometry, Route] = {}  # of each geometry's latest plan
        self.error: Exception | None = None  # that left every call to the stock path
        self._untuned: set[Geometry] = set()

    @property
    def calls(self) -> int:
        return sum(self.by_route.copy().values())

    def note_route(self, geometry: Geometry, route: Route) -> str:
        """Gives the name under which the route's calls count."""
        if route.match == "fallback" and geometry not in self._untuned:
            self._untuned.add(geometry)
            logger.warning("mla-tune decodes with %s", route)
        elif geometry not in self.routes:
            logger.info("mla-tune decodes with %s", route)
        self.routes[geometry] = route
        params = "".join(f" {name}={value}" for name, value in route.params.items())
        return f"{route.kernel}{params} ({route.match})"

    def note_passed(self, reason: str) -> None:
        if reason not in self.passed:
            logger.warning("mla-tune leaves some calls to the stock path: %s", reason)
        self.passed[reason] += 1

    def summary(self) -> str:
        def listed(counts: Counter[str]) -> str:
            return "; ".join(f"{count} {name}" for name, count in counts.copy().most_common()) or "none"

        return f"mla-tune calls by route: {listed(self.by_route)}. Left to the engine: {listed(self.passed)}"


class MetricsFile:
    """This process's counters, in the form that prometheus_client sums over the processes of a server."""

    def __init__(self, folder: str) -> None:
        from prometheus_client.mmap_dict import MmapedDict  # Every engine that serves metrics has it.

        self._file: Any = MmapedDict(os.path.join(folder, f"counter_mla-tune-{os.getpid()}.db"))

    def write(self, counters: Counters) -> None:
        from prometheus_client.mmap_dict import mmap_key

        for metric, label, meaning, counts in (
            ("mla_tune_calls", "route", "Attention calls that mla-tune computed", counters.by_route),
            ("mla_tune_passed_calls", "reason", "Attention calls left to the engine", counters.passed),
        ):
            for name, count in counts.copy().items():
                self._file.write_value(
                    mmap_key(metric, f"{metric}_total", [label], [name], meaning), count, 0
                )
