"""The metrics as Prometheus's text."""

import itertools
from collections.abc import Iterator

from prometheus_client import core, generate_latest
from prometheus_client.registry import Collector

from toolbus_bridge.observers.stats.histograms import BOUNDS
from toolbus_bridge.operations.metrics.families import Family

_UP_TO = (*map(str, BOUNDS), "+Inf")
_NUMBERS = {"counter": core.CounterMetricFamily, "gauge": core.GaugeMetricFamily}


class _Figures(Collector):
    def __init__(self, families: list[Family]) -> None:
        self._families = families

    def collect(self) -> Iterator[core.Metric]:
        for name, kind, text, labels, series in self._families:
            if kind == "histogram":
                histogram = core.HistogramMetricFamily(name, text, labels=labels)
                for key, each in series.items():
                    buckets = zip(_UP_TO, itertools.accumulate(each.counts), strict=True)
                    histogram.add_metric(key, list(buckets), each.seconds)
                yield histogram
            else:
                numbers = _NUMBERS[kind](name, text, labels=labels)
                for key, value in series.items():
                    numbers.add_metric(key, value)
                yield numbers


def as_text(families: list[Family]) -> bytes:
    return generate_latest(_Figures(families))
