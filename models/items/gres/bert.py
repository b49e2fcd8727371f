"""Tree2vec-BERT: a frozen, pretrained BERT over a tree's depth-first sequence, cached on disk by content."""

import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from hashlib import blake2b
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from purveyor.models.kinds import Progress, silent
from purveyor.schemas.errors import UserError

Nodes = tuple[tuple[int, str], ...]
"""A depth-first walk, as (level, text): 0 is the product, 1 a category and 2 an item."""
Read = Callable[[list[Nodes]], NDArray[np.float16]]

SEPARATORS = ("", "- ", "- - ")  # the paper's tokens for the edge into each level
LEVEL_WIDTH = 24  # a level's positions start at its multiple of this, so words keep their order within a node
TOKENS = 96
BATCH_TOKENS = 2048
CACHE_FORMAT = 1
# A model works only with the weights that it was trained with, so the default encoder must never change under it.
REVISIONS = {"sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"}


def encode(
    encoder: str,
    walks: Sequence[Nodes],
    *,
    level_positions: bool = True,
    progress: Progress = silent,
    elsewhere: Read | None = None,
    threads: int = 1,
) -> NDArray[np.float16]:
    """One unit vector for each walk: (walks, the encoder's width). `elsewhere` encodes what is not cached."""
    identity = _identity(encoder), level_positions
    keys = {walk: blake2b(repr((identity, walk)).encode(), digest_size=16).digest() for walk in walks}
    with closing(_open_cache()) as store, ExitStack() as stack:
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)  # or Ctrl-C would wait for all the batches
        query = "SELECT vector FROM vectors WHERE key = ?"
        known = {walk: row[0] for walk, key in keys.items() if (row := store.execute(query, (key,)).fetchone())}
        missing = [walk for walk in keys if walk not in known]
        if missing and elsewhere:
            known.update(zip(missing, map(np.ndarray.tobytes, elsewhere(missing)), strict=True))
            missing = []
        batches = _batches(encoder, missing) if missing else []
        read = pool.map(lambda batch: _read(encoder, batch[1], batch[2] if level_positions else None), batches)
        for (batch, _, _), vectors in zip(batches, read, strict=True):
            known.update(zip(batch, map(np.ndarray.tobytes, vectors), strict=True))
            with store:
                store.executemany("REPLACE INTO vectors VALUES (?, ?)", [(keys[walk], known[walk]) for walk in batch])
            progress("Reading products and items", 1 - (len(keys) - len(known)) / len(missing))
    return np.stack([np.frombuffer(known[walk], np.float16) for walk in walks])


def _identity(encoder: str) -> object:
    """A folder's files can be replaced under the same name."""
    files = sorted(Path(encoder).glob("*.*")) if Path(encoder).is_dir() else []
    return encoder, [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _open_cache() -> sqlite3.Connection:
    try:
        path = user_cache_path("purveyor", ensure_exists=True) / f"encodings-{CACHE_FORMAT}.sqlite"
        store = sqlite3.connect(path, timeout=60)
        store.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        store.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"The cache in {user_cache_path('purveyor')} cannot be used ({error}). "
            "Delete it, or point XDG_CACHE_HOME to a writable folder."
        ) from error
    return store


@cache
def load(encoder: str) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for offline in (True, False):  # a copy that is already here needs no network
        try:
            source: dict[str, Any] = {"revision": REVISIONS.get(encoder, "main"), "local_files_only": offline}
            tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, **source)
            bert = transformers.AutoModel.from_pretrained(encoder, **source, use_safetensors=True)
        except (OSError, ValueError) as error:
            problem = str(error).partition("\n")[0]
            continue
        if tokenizer.cls_token_id is not None and tokenizer.sep_token_id is not None:
            return tokenizer, bert.float().eval()
        problem = "it is not a BERT"
    raise UserError(
        f"The encoder {encoder!r} cannot be loaded: {problem} "
        "Set items.encoder to the Hugging Face name of a BERT, or to a folder that holds one."
    )


def _batches(encoder: str, walks: list[Nodes]) -> list[tuple[list[Nodes], list[list[int]], list[list[int]]]]:
    """Walks with their token ids and positions, in batches of one length, which need no padding."""
    tokenizer, _ = load(encoder)
    nodes = list({node: None for walk in walks for node in walk})
    texts = [SEPARATORS[level] + text for level, text in nodes]
    pieces = tokenizer(texts, add_special_tokens=False, truncation=True, max_length=LEVEL_WIDTH - 1)["input_ids"]
    tokens = dict(zip(nodes, pieces, strict=True))
    sequences = []
    for walk in walks:
        ids = [token for node in walk for token in tokens[node]][:TOKENS]
        places = [1 + node[0] * LEVEL_WIDTH + at for node in walk for at in range(len(tokens[node]))][:TOKENS]
        end = max(places, default=0) + 1
        sequences.append((walk, [tokenizer.cls_token_id, *ids, tokenizer.sep_token_id], [0, *places, end]))
    batches = []
    for length, equals in groupby(sorted(sequences, key=lambda entry: len(entry[1])), key=lambda entry: len(entry[1])):
        group, size = list(equals), BATCH_TOKENS // length
        for start in range(0, len(group), size):
            batch, batch_ids, positions = zip(*group[start : start + size], strict=True)
            batches.append((list(batch), list(batch_ids), list(positions)))
    return batches


def _read(encoder: str, ids: list[list[int]], positions: list[list[int]] | None) -> NDArray[np.float16]:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    bert = load(encoder)[1].to(device)
    with torch.inference_mode():
        placed = None if positions is None else torch.tensor(positions, device=device)
        states = bert(input_ids=torch.tensor(ids, device=device), position_ids=placed).last_hidden_state
        return torch.nn.functional.normalize(states.mean(1)).cpu().numpy().astype(np.float16)
