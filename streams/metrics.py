"""The catalogue of metrics."""

from prometheus_client import Counter, Histogram

MESSAGES = Counter("purveyor_messages", "Input messages handled.", ["topic"])
OUTPUTS = Counter("purveyor_outputs", "Answers published.", ["topic", "basis"])
DEAD_LETTERS = Counter("purveyor_dead_letters", "Inputs that could not be answered.", ["topic", "stage"])
LATENCY = Histogram("purveyor_latency_seconds", "From publishing to answer, for each batch's first message.", ["topic"])
RESTORES = Counter("purveyor_state_restores", "Times that state lost from Redis was rebuilt.", ["job"])
MODEL_REFUSALS = Counter("purveyor_model_refusals", "Released models that a worker could not load.", ["kind"])
