"""Reading and writing Kafka: connections, consumer groups, batches of records and compacted topics."""
