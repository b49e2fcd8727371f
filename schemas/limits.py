"""Every limit on input, stated once."""

from datetime import timedelta

MESSAGE_BYTES = 1_000_000  # just under a Kafka broker's default message.max.bytes
BATCH_BYTES = 32_000_000  # of a producer's compressed record batch, unpacked; their defaults are 1 MB or less
BATCH_RECORDS = 200_000
NESTING = 32  # levels of JSON arrays and objects
ID_LENGTH = 1_000  # characters, for ids and labels
TEXT_LENGTH = 100_000  # characters, for names and descriptions
LIST_LENGTH = 10_000
LOTS = 1_000
K = 1_000
MAGNITUDE = 1e15  # of any quantity or value; whole numbers up to here are exact as floats
YEARS = (1980, 2200)  # outside these, a time is almost always a number that was read as one
AHEAD = timedelta(days=2)  # of a message's time past its publishing; it allows for time zones and wrong clocks
PARQUET_EXPANSION = 2_000  # how many times its size a Parquet file may unpack to, beyond 50 MB
UNPACKED_FILE_BYTES = 20_000_000_000
