"""`purveyor suppliers`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from purveyor.ops.cli.file_options import with_mapping
from purveyor.ops.cli.options import JsonFlag, with_settings
from purveyor.schemas.errors import UserError

if TYPE_CHECKING:
    from purveyor.models.suppliers.shortlist.search import FoundSupplier
    from purveyor.models.suppliers.shortlist.shortlist import Shortlister
    from purveyor.ops.cli.file_reader import FileReader
    from purveyor.schemas.inputs import SupplierDecision
    from purveyor.schemas.settings import Settings

T = TypeVar("T")

app = typer.Typer(help="Find, block and merge suppliers, and ask why one is listed or not.", no_args_is_help=True)
Who = Annotated[str, typer.Argument(metavar="SUPPLIER", help="An id or a name.")]
Reason = Annotated[str | None, typer.Option(help="Kept with the decision.")]
ModelOption = Annotated[
    Path | None, typer.Option(help="Ask this model file, and not the service.", exists=True, dir_okay=False)
]

_AT_A_TERMINAL = 40  # suppliers, or groups of them


@app.command()
@with_settings
def find(
    settings: "Settings",
    text: Annotated[list[str] | None, typer.Argument(help="Words of a name or id; with none, duplicates.")] = None,
    blocked: Annotated[bool, typer.Option("--blocked", help="Only those that are blocked.")] = False,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Look suppliers up, or list the groups that are likely to be one firm."""
    from purveyor.models.suppliers.shortlist.search import SupplierSearch
    from purveyor.ops.cli import terminal

    def search(shortlister: "Shortlister") -> "list[list[FoundSupplier]]":
        if not text and not blocked:
            return SupplierSearch(shortlister).duplicates()
        return [[one] for one in SupplierSearch(shortlister).matching(" ".join(text or ())) if one.blocked >= blocked]

    groups = _ask(settings, model, search)
    if as_json or not sys.stdout.isatty():
        _write([one for group in groups for one in group])
    elif groups:
        shown = terminal.table(("Supplier", "Name", "Events", "Note"), ())
        for group in groups[:_AT_A_TERMINAL]:
            for one in group:
                cells = one.supplier_id, one.name, f"{one.events:,}", _note(one, alone=len(group) == 1)
                shown.add_row(*map(terminal.plain, cells))
            if len(group) > 1:
                shown.add_row()
        terminal.out.print(shown)
    more = " Pipe this command for all of them." * (len(groups) > _AT_A_TERMINAL and sys.stdout.isatty())
    if text or blocked:
        _say(f"Suppliers found: {len(groups):,}.{more}")
    else:
        advice = " Join one with `purveyor suppliers merge KEEP DUPLICATE`." * bool(groups)
        _say(f"Groups that may each be one firm: {len(groups):,}.{more}{advice}")


@app.command()
@with_settings
def block(
    supplier: Who,
    settings: "Settings",
    reason: Reason = None,
    new: Annotated[bool, typer.Option("--new", help="It is not known yet: block this id as it is typed.")] = False,
) -> None:
    """Never list a supplier again, under any spelling of its name, until it is unblocked."""
    from purveyor.models.suppliers.shortlist.search import SupplierSearch

    def spellings(shortlister: "Shortlister") -> list[str]:
        return [supplier] if new else SupplierSearch(shortlister).every_spelling(supplier)

    ids = _ask(settings, None, spellings)
    _publish(settings, [_decision(supplier_id=one, blocked=True, reason=reason) for one in ids])
    _say(f"Blocked {', '.join(ids)}.")


@app.command()
@with_settings
def unblock(supplier: Who, settings: "Settings", reason: Reason = None) -> None:
    """Lift the block on a supplier, and on the other spellings of its name."""
    from purveyor.models.suppliers.shortlist.search import SupplierSearch

    def blocked(shortlister: "Shortlister") -> list[str]:
        standing, spellings = shortlister.directory.standing, SupplierSearch(shortlister).every_spelling(supplier)
        firms = {standing.kept.get(one, one) for one in spellings}
        own = [one for one in standing.blocked if standing.kept.get(one, one) in firms]
        if not own:
            raise UserError(f"{', '.join(spellings)} is not blocked.")
        return sorted({*own, *map(standing.blocked.__getitem__, own)})

    ids = _ask(settings, None, blocked)
    _publish(settings, [_decision(supplier_id=one, blocked=False, reason=reason) for one in ids])
    _say(f"Unblocked {', '.join(ids)}.")


@app.command()
@with_settings
def merge(
    keep: Annotated[str, typer.Argument(help="The id or name to keep.")],
    duplicates: Annotated[list[str], typer.Argument(help="Its duplicates.")],
    settings: "Settings",
    undo: Annotated[bool, typer.Option("--undo", help="Part them again.")] = False,
) -> None:
    """List duplicates as one supplier. The next training joins their records."""
    from purveyor.models.suppliers.shortlist.search import SupplierSearch

    def pairs(shortlister: "Shortlister") -> list[tuple[str, str]]:
        search, standing = SupplierSearch(shortlister), shortlister.directory.standing
        kept, found = search.one(keep), []
        for duplicate in map(search.one, duplicates):
            merged = standing.kept.get(duplicate, duplicate) == standing.kept.get(kept, kept)
            if merged != undo or duplicate == kept:
                raise UserError(f"{duplicate} and {kept} are {'already' if merged else 'not'} one supplier.")
            own = [pair for pair in standing.merges if pair[0] == duplicate] if undo else [(duplicate, kept)]
            if not own:
                raise UserError(f"{duplicate} is the one that was kept. Name it first, and then its duplicate.")
            found += own
        return found

    found = _ask(settings, None, pairs)
    _publish(settings, [_decision(supplier_id=duplicate, same_as=kept) for duplicate, kept in found], undo=undo)
    for duplicate, kept in found:
        _say(f"Parted {duplicate} from {kept}." if undo else f"Merged {duplicate} into {kept}.")


@app.command()
@with_settings
@with_mapping
def why(
    event_id: Annotated[str, typer.Argument(metavar="EVENT_ID", help="An event that was published, or is in --file.")],
    supplier: Who,
    reader: "FileReader",
    settings: "Settings",
    file: Annotated[Path | None, typer.Option(help="A file of events.", exists=True)] = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Give any supplier's rank for an event as things stand now, and the cause."""
    from purveyor.models.suppliers.data.history import events_in_order
    from purveyor.models.suppliers.shortlist.search import SupplierSearch
    from purveyor.models.suppliers.shortlist.verdict import Verdict, verdict
    from purveyor.ops.cli import terminal
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.ops.supplier_service import published_event
    from purveyor.schemas.tables import to_messages
    from purveyor.schemas.topics import EVENTS

    if file is None:
        settings = connected(settings, redis=False)
        event = run(settings, published_event(settings, event_id))
    elif events := to_messages(EVENTS, events_in_order(reader.tables([file], [EVENTS])).filter(event_id=event_id)):
        (event,) = events
    else:
        raise UserError(f"{file} has no event {event_id!r}.")

    def judge(shortlister: "Shortlister") -> Verdict:
        found = SupplierSearch(shortlister).one(supplier)
        return verdict(shortlister, event, shortlister.directory.standing.kept.get(found, found))

    found = _ask(settings, model, judge)
    if as_json or not sys.stdout.isatty():
        _write([found])
        return
    who = f"{found.name} ({found.supplier_id})" if found.name else found.supplier_id
    lines = f"{who} is {'' if found.listed else 'not '}listed for {event_id}.", found.cause
    terminal.out.print(terminal.plain("\n".join([*lines, *(f"- {reason}" for reason in found.reasons)])))


def _ask(settings: "Settings", model: Path | None, question: "Callable[[Shortlister], T]") -> T:
    from purveyor.models.model_file import ModelFile
    from purveyor.models.suppliers.scoring import shortlister_for
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import beside_up, connected
    from purveyor.ops.supplier_service import asking, with_directory

    async def of_the_service(settings: "Settings") -> T:
        async with asking(settings) as job:
            return await job.use(question)

    settings = settings.model_copy(update={"log_level": "error"})
    if model is None:
        return run(settings := connected(settings), of_the_service(settings))
    tables = run(settings := beside_up(settings), with_directory(settings, {}, _say))
    return question(shortlister_for(ModelFile.read(model, "suppliers"), tables, settings))


def _decision(**fields: object) -> "SupplierDecision":
    from pydantic import ValidationError

    from purveyor.schemas.inputs import SupplierDecision

    try:
        return SupplierDecision.model_validate(fields)
    except ValidationError as error:
        raise UserError("; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())) from None


def _publish(settings: "Settings", decisions: "list[SupplierDecision]", *, undo: bool = False) -> None:
    from purveyor.ops.cli.reaching import run
    from purveyor.ops.servers.discovery import connected
    from purveyor.streams.state.supplier_directory import publish_decisions

    run(settings := connected(settings), publish_decisions(settings, decisions, undo=undo))


def _note(found: "FoundSupplier", *, alone: bool) -> str:
    notes = [f"Blocked: {found.reason}" if found.reason else "Blocked"] * found.blocked
    if found.merged_into:
        notes.append(f"Merged into {found.merged_into}")
    if found.duplicates and alone:
        notes.append(f"May be {', '.join(found.duplicates)}")
    return ". ".join(notes)


def _write(results: Sequence[object]) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(results))


def _say(text: str) -> None:
    from purveyor.ops.cli import terminal

    terminal.err.print(terminal.plain(text), soft_wrap=True)
