"""The SDK's tracer provider and resource, as the `OTEL_*` variables describe them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolbus.model.errors import SetupError
from toolbus.telemetry import variables

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace.sampling import Sampler

    from toolbus.telemetry.light_provider import LightProvider

# Four times the SDK's defaults. Each system call of a request makes the exporter's thread wait for
# a busy loop to give up the GIL, so only large requests keep up with that loop.
_QUEUE, _BATCH = 8192, 2048
_SDK_BATCH = 512


def tracer_provider(service: str, exporter_names: Sequence[str]) -> "LightProvider":
    with variables.for_sdk():
        from toolbus.telemetry.light_export import LightExporter
        from toolbus.telemetry.light_provider import LightProvider
        from toolbus.telemetry.span_masking import MaskingProcessor

        provider = LightProvider(_foreign_sampler(), resource(service))
        given_queue = int(variables.given("OTEL_BSP_MAX_QUEUE_SIZE") or 0)
        given_batch = int(variables.given("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or 0)
        queue = given_queue or _QUEUE
        # The SDK refuses a queue that is smaller than a batch, even than its own default batch.
        batch = min(queue, given_batch or (_SDK_BATCH if given_queue else _BATCH))
        for name in exporter_names:
            exporter = LightExporter(name, provider, given_batch or _SDK_BATCH)
            provider.export_through(MaskingProcessor(exporter, queue, max_export_batch_size=batch))
    return provider


def resource(service: str) -> "Resource":
    """What the environment says of this process, which is `service` unless it names another."""
    from opentelemetry.sdk.resources import Resource

    with variables.for_sdk():
        given = Resource.create()
    is_named = not str(given.attributes["service.name"]).startswith("unknown_service")
    return given if is_named else given.merge(Resource({"service.name": service}))


def _foreign_sampler() -> "Sampler | None":
    """Left to itself, a provider finds only the SDK's own samplers."""
    name = variables.given("OTEL_TRACES_SAMPLER")
    entry_point = variables.plugin("traces_sampler", name) if name else None
    if not entry_point or entry_point.module.startswith("opentelemetry.sdk.trace."):
        return None
    try:
        sampler: Sampler = entry_point.load()(variables.given("OTEL_TRACES_SAMPLER_ARG") or None)
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
        raise SetupError(f"The sampler in OTEL_TRACES_SAMPLER cannot start ({said}).") from None
    return sampler
