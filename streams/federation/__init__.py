"""Federated training between processes that meet on Kafka."""
