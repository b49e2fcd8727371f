"""Generated restaurants of three cuisines, with a planted answer, and a tiny untrained BERT that needs no download."""

import random
import tempfile
from datetime import UTC, datetime, timedelta
from functools import cache

from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import to_table
from purveyor.schemas.topics import BUYERS, ITEMS, ORDERS, PRODUCTS

CUISINES = {
    "italian": ["tomato", "basil", "flour", "mozzarella", "olive", "pasta"],
    "japanese": ["rice", "nori", "soy", "miso", "tuna", "ginger"],
    "mexican": ["tortilla", "bean", "chilli", "lime", "avocado", "corn"],
}
# No word of a dish's name is in the names of its items, so only learning can link them.
DISHES = {
    "tiramisu": ["mascarpone", "coffee"],
    "goulash": ["paprika", "beef"],
    "paella": ["saffron", "mussel"],
    "falafel": ["chickpea", "cumin"],
}
ALL_ITEMS = [item for group in (*CUISINES.values(), *DISHES.values()) for item in group] + [
    f"box{n}" for n in range(30)
]
START = datetime(2025, 1, 1, tzinfo=UTC)
LATER = START + timedelta(days=400)


def order(buyer, *items, at=LATER, **more):
    return {"buyer_id": buyer, "ordered_at": at, "lines": [{"item_id": item} for item in items], **more}


def product(buyer, name, at=LATER, **more):
    return {"buyer_id": buyer, "product_id": name, "name": name, "listed_at": at, **more}


def messages(buyers=60):
    draw, orders, products = random.Random(0), [], []
    for number in range(buyers):
        cuisine = list(CUISINES)[number % 3]
        buyer, dishes = f"{cuisine}-{number}", draw.sample(sorted(DISHES), 2)
        for week in range(5):
            at = START + timedelta(weeks=week, days=number)
            items = [*draw.sample(CUISINES[cuisine], 3), f"box{draw.randrange(30)}"]
            if week in (2, 4):
                dish = dishes.pop()
                ingredients = [{"category": f"{item} group", "item_id": item} for item in DISHES[dish]]
                products.append(product(buyer, dish, at - timedelta(days=1), ingredients=ingredients))
                items += DISHES[dish]
            orders.append(order(buyer, *items, at=at))
    return {
        ORDERS: orders,
        PRODUCTS: products,
        ITEMS: [{"item_id": item, "name": item.title(), "category": f"{item} group"} for item in ALL_ITEMS],
        BUYERS: [{"buyer_id": each["buyer_id"], "profile": each["buyer_id"].split("-")[0]} for each in products],
    }


def as_tables(by_topic):
    return {topic.name: to_table(topic, map(topic.message.model_validate, rows)) for topic, rows in by_topic.items()}


def tables():
    return as_tables(messages())


@cache
def _encoder_folder():
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tempfile.TemporaryDirectory()
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "-", "group", *DISHES, *ALL_ITEMS]
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder.name)
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(tokens), **shape)).save_pretrained(folder.name)
    return folder


def encoder():
    """A value for the setting items.encoder, good until this process ends."""
    return _encoder_folder().name


def settings():
    return Settings(items={"encoder": encoder()})


@cache
def model(recipe="default"):
    from purveyor.models.items.training import train

    return train(tables(), settings(), recipe=recipe)


def ids(entries):
    return [entry["item_id"] for entry in entries]
