"""What is learned. Tables in, results out; no Kafka and no Redis."""
