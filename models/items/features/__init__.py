"""What is known of a buyer and an item, for the ranker to weigh."""
