"""Avro and Protobuf messages as JSON, so that envelopes, mappings and rules are written once."""
