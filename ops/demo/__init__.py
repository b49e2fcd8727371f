"""The demo and its generated data.

`freight`, `stock`, `counts` and `catering` each have `generate(size, seed, end)`, which gives the same tables for the
same arguments: about `size` rows of the main topic, in time order up to `end`, with any outcomes.
"""

from datetime import UTC, datetime

END = datetime(2026, 6, 1, tzinfo=UTC)
