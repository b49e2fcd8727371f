"""The gate for a model that is trained from a user's files, where another model already serves."""

from collections.abc import Callable

from purveyor.models import gate
from purveyor.models.kinds import KINDS, NotEnoughData
from purveyor.models.model_file import ModelFile
from purveyor.schemas.settings import Settings
from purveyor.schemas.tables import Tables, table_of

_SAME_DATA = 0.8  # files with this share of the serving model's rows may be the ones that it learned from


def judge_files(
    serving: ModelFile, tables: Tables, settings: Settings, train: Callable[[Tables], ModelFile]
) -> gate.Verdict:
    """Train without the files' most recent cases, and compare on those."""
    kind, card = KINDS[serving.card.kind], serving.card
    try:
        past, recent = kind.evaluation.split(tables, settings)
        candidate = train(past)
    except NotEnoughData as error:
        return gate.Verdict("unclear", f"the files hold too little to compare it with {card.version}. {error}", {})

    def judge(model: ModelFile | None, *, shuffled: bool = False) -> gate.Figures:
        return kind.evaluation.judge(model, past, recent, settings, shuffled=shuffled)

    main = kind.learns_from[0]
    cases, ours = table_of(main, recent), judge(candidate)
    rows, first = candidate.card.rows + len(cases), cases[str(main.time)].min()
    are_later = first is not None and card.data_until is not None and first > card.data_until  # type: ignore[operator]
    rivals = [gate.Rival("plain", "the plain rule", judge(None))]
    if are_later or rows < _SAME_DATA * card.rows:  # otherwise it may have learned the cases, and would always win
        rivals.insert(0, gate.Rival("serving", card.version, judge(serving), serving))
    verdict = gate.decide(kind.figure, ours, judge(candidate, shuffled=True), rivals, None)
    if review := getattr(kind.evaluation, "review", None):
        verdict = review(verdict, candidate, rivals, recent, settings)
    # On few cases, a model that is far worse is still not clearly worse.
    if verdict.fault is None and rows < card.rows / 2 and not gate.is_better(ours, rivals[0].figures):
        reason = f"it has {rows:,} rows to the {card.rows:,} of {card.version}, and is not clearly better"
        return gate.Verdict("unclear", f"{reason} ({verdict.reason})", verdict.figures)
    return verdict
