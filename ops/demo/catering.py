"""A generated catering supplier. Restaurants order what their dishes need, in their own grade, and add dishes."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from purveyor.ops.demo import END
from purveyor.ops.demo.names import firms, slug
from purveyor.schemas import topics
from purveyor.schemas.tables import Tables, schema

WEEKS = 16
GRADES = ("everyday", "organic")
_ORDERS_A_RANGE = 5000  # a larger supplier carries more ranges of each ingredient


def generate(size: int = 1600, seed: int = 0, end: datetime = END) -> Tables:
    """About `size` orders, one a week from each restaurant, with the products, items and buyers behind them."""
    rng = np.random.default_rng(seed)
    kitchen = json.loads(Path(__file__).with_name("kitchen.json").read_text())
    category = {food: name for name, foods in kitchen["pantry"].items() for food in foods}
    brands = ["", *firms(size // _ORDERS_A_RANGE, ("Farms", "Pantry"), rng)]
    ranges = [f"{brand} {grade}".strip() for brand in brands for grade in GRADES]
    items = [
        {"item_id": slug(f"{line} {food}"), "name": f"{line[0].upper()}{line[1:]} {food}", "category": category[food]}
        for food in category
        for line in ranges
    ]
    cuisines = list(kitchen["cuisines"])
    recipes = {dish: foods for menu in kitchen["cuisines"].values() for dish, foods in menu.items()}
    start = end - timedelta(weeks=WEEKS)

    buyers, products = [], []
    orders: list[dict[str, Any]] = []
    for restaurant in firms(max(1, size // WEEKS), ("Kitchen", "Table", "House", "Corner"), rng):
        buyer_id, cuisine = slug(restaurant), cuisines[rng.integers(len(cuisines))]
        usual = int(rng.integers(len(ranges)))
        buyers.append({"buyer_id": buyer_id, "profile": f"{cuisine}, {GRADES[usual % len(GRADES)]} ingredients"})
        planned = rng.permutation(list(kitchen["cuisines"][cuisine])).tolist()
        # Some kitchens borrow a dish from another cuisine, which their past orders cannot foretell.
        planned.insert(int(rng.integers(3, 6)), str(rng.choice([dish for dish in recipes if dish not in planned])))
        needed: dict[str, str] = {}  # the item bought for each ingredient
        delivery = timedelta(minutes=int(rng.integers(1440, 7 * 1440)))
        for week in range(WEEKS):
            ordered_at = start + timedelta(weeks=week) + delivery
            additions = 3 if week == 0 else int(rng.random() < 0.22)
            for dish in planned[:additions]:
                for food in recipes[dish]:
                    line = ranges[usual if rng.random() < 0.9 else rng.integers(len(ranges))]
                    needed.setdefault(food, slug(f"{line} {food}"))
                listing = _product(dish, [category[food] for food in recipes[dish]])
                products.append(listing | {"buyer_id": buyer_id, "listed_at": ordered_at - timedelta(days=1)})
            del planned[:additions]
            quantities = rng.integers(1, 12, len(needed)) * (rng.random(len(needed)) < 0.75)
            lines = [{"item_id": i, "quantity": int(q)} for i, q in zip(needed.values(), quantities, strict=True) if q]
            if lines:
                order_id = f"SO-{len(orders) + 1:06}"
                orders.append({"buyer_id": buyer_id, "order_id": order_id, "ordered_at": ordered_at, "lines": lines})

    return {
        topics.ORDERS.name: pl.from_dicts(orders, schema=schema(topics.ORDERS.message)).sort("ordered_at", "order_id"),
        topics.PRODUCTS.name: pl.from_dicts(products, schema=schema(topics.PRODUCTS.message)).sort(
            "listed_at", maintain_order=True
        ),
        topics.ITEMS.name: pl.from_dicts(items, schema=schema(topics.ITEMS.message)),
        topics.BUYERS.name: pl.from_dicts(buyers, schema=schema(topics.BUYERS.message)),
    }


def _product(dish: str, categories: list[str]) -> dict[str, Any]:
    return {"product_id": slug(dish), "name": dish, "ingredients": [{"category": name} for name in categories]}
