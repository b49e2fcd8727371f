"""What is said: messages, topics, settings, and the decoding of batches and files."""
