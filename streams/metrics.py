"""The catalogue of metrics. `python -m purveyor.streams.metrics` prints the table for docs/operations.md."""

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

# The trainer.
ARCHIVED = Counter("purveyor_archived", "Messages written to the archive.", ["topic"])
TRAINING_RUNS = Counter("purveyor_training_runs", "Training runs that have ended.", ["kind", "outcome"])

# The dashboard, for the whole service. A series is absent while its source cannot be read.
PROCESSES = Gauge("purveyor_processes", "Processes with a recent heartbeat.", ["role"])
LAG = Gauge("purveyor_lag_messages", "Messages not yet handled, as the brokers count them.", ["group", "topic"])
STUCK = Gauge("purveyor_lag_stuck_seconds", "How long messages have waited with no progress.", ["group", "topic"])
OPEN_ALERTS = Gauge("purveyor_open_alerts", "Firing backorder alerts, snoozed ones included.", ["severity"])
LETTERS_WAITING = Gauge("purveyor_dead_letters_waiting", "Neither replayed nor dismissed.", ["topic"])
MODEL_AGE = Gauge("purveyor_model_age_seconds", "Time since the released model was trained.", ["kind"])
QUALITY = Gauge("purveyor_model_quality", "The released model's answers, against later outcomes.", ["kind", "figure"])
CASES = Gauge("purveyor_model_quality_cases", "The outcomes that the figure rests on.", ["kind", "figure"])
DRIFT = Gauge("purveyor_model_drift", "Population stability index, against the training data.", ["kind", "input"])
RUN_AGE = Gauge("purveyor_training_last_age_seconds", "Time since the last run ended.", ["kind", "outcome"])
RUN_TOOK = Gauge("purveyor_training_last_duration_seconds", "How long the last run took.", ["kind"])
RUN_FAILURES = Gauge("purveyor_training_failures", "Runs that have failed in a row, up to now.", ["kind"])
RUN_SECONDS = Gauge("purveyor_training_running_seconds", "How long the run in progress has taken.", ["kind"])
FEDERATION_ROUND = Gauge("purveyor_federation_round", "The latest round of the latest run.", ["stage"])
FEDERATION_AGE = Gauge("purveyor_federation_round_age_seconds", "Time since that round began.", ["stage"])
FEDERATION_PARTIES = Gauge("purveyor_federation_parties", "Parties `heard` in it, and on the `roster`.", ["state"])
WEBHOOK_ALERTS = Counter("purveyor_webhook_alerts", "Alerts that the webhook's receiver has taken.")
WEBHOOK_FAILURES = Counter("purveyor_webhook_failures", "Requests to the webhook that failed, and will be repeated.")


def replace(gauge: Gauge, values: Mapping[str, float] | Mapping[tuple[str, str], float]) -> None:
    """Make these, by their label or labels, the gauge's only series. A scrape meanwhile misses none that stay."""
    series = {(labels,) if isinstance(labels, str) else labels: value for labels, value in values.items()}
    for labels, value in series.items():
        gauge.labels(*labels).set(value)
    for gone in totals(gauge).keys() - series.keys():
        gauge.remove(*gone)


def totals(metric: MetricWrapperBase, suffix: str = "") -> dict[tuple[str, ...], float]:
    """The present values by their labels. `suffix` picks a histogram's `_sum` or `_count`."""
    samples = (sample for family in metric.collect() for sample in family.samples)
    return {tuple(sample.labels.values()): sample.value for sample in samples if sample.name.endswith(suffix)}


def table() -> str:
    """The catalogue in Markdown."""
    rows = ["| Metric | Type | Labels | Meaning |", "| --- | --- | --- | --- |"]
    for metric in globals().values():
        if isinstance(metric, Counter | Gauge | Histogram):
            (family,) = metric.describe()
            name, labels = family.name + "_total" * (family.type == "counter"), ", ".join(metric._labelnames)
            rows.append(f"| `{name}` | {family.type} | {labels} | {family.documentation} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(table())
