"""The signals that the ranker weighs. A model's weights are in the order of SIGNALS, so new ones go at its end."""

import math

# Of an item, at one moment.
ORDERS = {"orders_days": 4, "orders_weeks": 21, "popularity": math.inf}  # half-lives in days
ADOPTIONS = {"adoptions_days": 3, "adoptions_weeks": 12, "adoptions_months": 50}  # of a buyer's first order of an item
TRENDS = (*ORDERS, *ADOPTIONS)
TRAITS = (
    *("orders_today", "buyers", "unreached", "reorder_rate", "orders_per_buyer", "days_on_sale", "days_unsold"),
    *("share_of_category", "category_trend", "size_of_its_orders"),
)

SIGNALS = (
    *("gres", "gres_lift", "ease", "peers", "namesakes", "category_taste", *TRENDS),
    *("ordered", "times", "strength", "in_last", "orders_ago", "days_ago", "loyalty", "interval", "due"),
    *("has_orders", "orders", "variety", "idle_days", "reorders"),
    *("has_fresh", "has_categories", "has_items", "fresh_item", "fresh_category", "standing_item", "standing_category"),
    *("name_match", "ridge", "alike", "likeness", "chance", "gres_in_category", "chance_in_category"),
    # From format 2 on.
    *("low_rank", "usual_quantity", *TRAITS),
    *("category_share", "category_variety", "category_days_ago", "category_lately", "strength_in_category"),
    *("lately", "in_small_orders", "order_rate", "last_quantity", "quantity", "quantity_for_buyer"),
    *("order_size", "order_gap"),
)

# What a model knows only of the items that it was trained on.
LEARNED = ("gres", "gres_lift", "ease", "peers", "namesakes", "category_taste", "low_rank", "usual_quantity")
LEARNED_ROWS = [SIGNALS.index(name) for name in (*LEARNED, *TRENDS, *TRAITS)]
