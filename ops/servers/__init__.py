"""A real Kafka and a real Redis as child processes, for machines that have neither, and how commands find them."""
