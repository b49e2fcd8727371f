"""From features to two ranked lists with reasons."""
