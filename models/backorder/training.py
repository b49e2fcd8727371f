"""Training in one process, with the rounds of a real federation. A lone company is a federation of one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from purveyor.models.backorder.coordinator import Coordinator, plan
from purveyor.models.backorder.labels import item_hashes, labelled
from purveyor.models.backorder.memory import track_records
from purveyor.models.backorder.party import Party
from purveyor.models.federated import privacy
from purveyor.models.federated.masking import least_threshold
from purveyor.models.federated.rounds import Update
from purveyor.models.kinds import NotEnoughData, Progress, silent
from purveyor.models.model_file import ModelFile, Recipe
from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import MOST_PARTIES
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables


def train(
    tables: Tables,
    settings: Settings,
    *,
    recipe: Recipe = "default",
    progress: Progress = silent,
    parties: int = 1,
    split_by: str | None = None,
) -> ModelFile:
    progress("Labelling", 0)
    rows = training_rows(tables, settings)
    model = simulate(deal(rows, parties, split_by), settings, recipe=recipe, progress=progress)
    model = track_records.attach(model, rows)
    span = rows.select(data_from=pl.col("as_of").min(), data_until=pl.col("as_of").max()).row(0, named=True)
    return replace(model, card=model.card.model_copy(update=span | {"rows": len(rows)}))


def training_rows(tables: Tables, settings: Settings) -> pl.DataFrame:
    rows = labelled(tables, settings.backorder, apart=settings.federation.epsilon is not None)
    if rows.is_empty():
        raise NotEnoughData(
            "No snapshot has a known outcome. Give went_on_backorder, backorder-outcomes, or each item's snapshots with"
            f" as_of, at most backorder.horizon_days ({settings.backorder.horizon_days:g}) apart and over that long."
        )
    return rows


def noise_multiplier(settings: Settings, recipe: Recipe = "default") -> float:
    """The one that a party's settings ask for, and 0 for none."""
    own = settings.federation
    if own.epsilon is None:
        return 0
    if recipe == "paper":
        raise UserError("The paper's recipe has no differential privacy. Use the default, or unset federation.epsilon.")
    return privacy.multiplier_for(own.epsilon, own.delta)


def simulate(
    shares: Mapping[str, pl.DataFrame], settings: Settings, *, recipe: Recipe = "default", progress: Progress = silent
) -> ModelFile:
    """Run a federation of these parties, each with its labelled rows. Masks would cancel, so there are none."""
    multiplier, own = noise_multiplier(settings, recipe), settings.federation
    coordinator = Coordinator(plan(settings, recipe, private=multiplier > 0))
    noises = [privacy.Noise(multiplier) if multiplier else None for _ in shares]
    parties = [Party(*share, multiplier > 0, noise) for share, noise in zip(shares.items(), noises, strict=True)]
    is_secure = own.aggregation == "secure"
    honest = max(1, least_threshold(len(parties)) - own.colluders) if is_secure else 1
    with threadpool_limits(1):  # the matrices are too small to gain from more
        while (task := coordinator.task).stage != "done":
            progress("Training", task.round / (task.plan.rounds + 2))
            updates = {party.name: party.answer(task, honest) for party in parties}
            if is_secure:
                coordinator.advance_by_sum(Update.total(updates.values()), updates)
            else:
                coordinator.advance(updates)
    model = coordinator.model()
    if noise := noises[0]:
        model.card.metrics["epsilon"] = privacy.epsilon(noise.spent / multiplier**2, own.delta)
    return model


def deal(rows: pl.DataFrame, parties: int, split_by: str | None) -> dict[str, pl.DataFrame]:
    """Share rows out: by item at random, by ranges of a numeric column, or by the groups of any other.

    Groups are joined where there are more than `parties`, unless that is 1: then each group is a party.
    """
    if not 1 <= parties <= MOST_PARTIES:
        raise UserError(f"--parties is from 1 to {MOST_PARTIES}.")
    if split_by is not None and (split_by not in rows.columns or rows[split_by].is_null().all()):
        raise UserError(f"--split-by {split_by}: the snapshots have no values in such a column.")
    if split_by is None:
        owners = item_hashes(rows, "parties") % parties if parties > 1 else np.zeros(len(rows), int)
    elif rows[split_by].dtype.is_numeric():
        if parties == 1:
            raise UserError(f"--split-by {split_by} cuts a number into ranges: say how many with --parties.")
        owners = (rows[split_by].fill_null(-np.inf).rank("ordinal").to_numpy().astype(int) - 1) * parties // len(rows)
    else:
        groups = rows[split_by].cast(pl.String).fill_null("").alias("group")
        if parties == 1 and groups.n_unique() > MOST_PARTIES:
            raise UserError(f"--split-by {split_by} makes over {MOST_PARTIES} parties: join them with --parties.")
        if parties == 1 or groups.n_unique() <= parties:
            return {name: rows.filter(groups == name) for name in groups.unique().sort()}
        owners = groups.rank("dense").to_numpy() % parties
    return {f"party-{owner + 1}": rows.filter(owners == owner) for owner in np.unique(owners)}
