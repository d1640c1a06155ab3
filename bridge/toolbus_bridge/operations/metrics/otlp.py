"""The metrics as OTLP messages. They are totals already, so no SDK instrument has to add them."""

import time

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from toolbus import __version__
from toolbus.telemetry import exporters, provider
from toolbus_bridge.observers.stats.histograms import BOUNDS
from toolbus_bridge.operations.metrics.families import Family

_CUMULATIVE = export.AggregationTemporality.CUMULATIVE


class Sender:
    def __init__(self, exporter: str, process: str, started: float) -> None:
        limit = {"max_export_batch_size": 5000} if exporter in exporters.OTLP.values() else {}
        self._exporter = exporters.build("metrics", exporter, **limit)
        # Without an id of its own, one bridge's totals would overwrite another's.
        instance = Resource({"service.instance.id": process})
        self._resource = instance.merge(provider.resource("toolbus-bridge"))
        self._started = int(started * 1e9)

    def send(self, families: list[Family]) -> None:
        """Blocks until the collector has answered, or the exporter has given up and logged it."""
        metrics = [self._metric(each, time.time_ns()) for each in families if each.series]
        scope = export.ScopeMetrics(InstrumentationScope("toolbus", __version__), metrics, "")
        self._exporter.export(
            export.MetricsData([export.ResourceMetrics(self._resource, [scope], "")])
        )

    def _metric(self, family: Family, now: int) -> export.Metric:
        series = [
            ((dict(zip(family.labels, key, strict=True)), self._started, now), value)
            for key, value in family.series.items()
        ]
        data: export.Histogram | export.Sum | export.Gauge
        if family.kind == "histogram":
            spreads = [
                export.HistogramDataPoint(*of, it.count, it.seconds, it.counts, BOUNDS, None, None)
                for of, it in series
            ]
            data = export.Histogram(spreads, _CUMULATIVE)
        else:
            points = [export.NumberDataPoint(*of, float(value)) for of, value in series]
            is_counter = family.kind == "counter"
            data = export.Sum(points, _CUMULATIVE, True) if is_counter else export.Gauge(points)
        unit = "s" if family.name.endswith("_seconds") else ""
        return export.Metric(family.name, family.text, unit, data)
