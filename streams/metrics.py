"""The catalogue of metrics. The table in docs/operations.md is made from it."""

from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.metrics import MetricWrapperBase

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800)

# Every process.
LIVE = Gauge("purveyor_live", "1 unless one of the process's consumers has stalled.", ["role"])
READY = Gauge("purveyor_ready", "1 while the process can do its work.", ["role"])
SERVER_UP = Gauge("purveyor_server_up", "1 while the server answers this process.", ["server"])

# Workers.
MESSAGES = Counter("purveyor_messages", "Input messages handled.", ["topic"])
OUTPUTS = Counter("purveyor_outputs", "Answers published. Any basis but `model` is a fallback.", ["topic", "basis"])
DEAD_LETTERS = Counter("purveyor_dead_letters", "Inputs that could not be answered.", ["topic", "stage"])
LATENCY = Histogram(
    "purveyor_latency_seconds",
    "From publishing to answer, for each batch's first message.",
    ["topic"],
    buckets=_SECONDS,
)
RESTORES = Counter("purveyor_state_restores", "Times that state lost from Redis was rebuilt.", ["job"])
MODEL_REFUSALS = Counter("purveyor_model_refusals", "Released models that a worker could not load.", ["kind"])
MODEL = Gauge("purveyor_model_info", "1 for the version that this worker serves.", ["kind", "version"])


def replace(gauge: Gauge, values: Mapping[tuple[str, ...], float]) -> None:
    """Make these, by their labels, the gauge's only series. A scrape meanwhile misses none that stay."""
    for labels, value in values.items():
        gauge.labels(*labels).set(value)
    for labels in totals(gauge).keys() - values.keys():
        gauge.remove(*labels)


def totals(metric: MetricWrapperBase, suffix: str = "") -> dict[tuple[str, ...], float]:
    """The present values by their labels. `suffix` picks a histogram's `_sum` or `_count`."""
    samples = (sample for family in metric.collect() for sample in family.samples)
    return {tuple(sample.labels.values()): sample.value for sample in samples if sample.name.endswith(suffix)}
