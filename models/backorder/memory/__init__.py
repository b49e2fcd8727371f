"""What is remembered of each item: its stock readings, its orders, and how its location, SKU and supplier fared."""
