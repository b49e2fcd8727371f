"""How a trainer learns that the federation has opened a run, so that every member is in it."""

import asyncio
from time import monotonic

import structlog

from purveyor.schemas.errors import UserError
from purveyor.schemas.federation import Round
from purveyor.schemas.settings import Settings
from purveyor.streams.federation.participant import PartyLog
from purveyor.streams.federation.roster import Member
from purveyor.streams.federation.status import recent_rounds, trouble
from purveyor.streams.retry import TRANSIENT

REASON = "the federation opened a run"

_LOOK_EVERY = 5  # seconds
_PATIENCE = 20
_AGAIN_AFTER = 3600

log = structlog.get_logger()


class Summons:
    """A trainer that could not take part is summoned again only when the others change, or after an hour."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._look_at, self._problem = settings, 0.0, ""
        self._open: tuple[str, list[str]] | None = None
        self._answered: tuple[object, float] = None, 0

    @property
    def reason(self) -> str | None:
        """Why the trainer should start a run now, as of the last `look`."""
        answered, when = self._answered
        return REASON if self._open and (self._open != answered or monotonic() - when > _AGAIN_AFTER) else None

    def answered(self) -> None:
        self._answered, self._open, self._look_at = (self._open, monotonic()), None, 0

    async def look(self) -> None:
        """Call it as often as you like. A federation that cannot be reached summons nobody."""
        if monotonic() < self._look_at:
            return
        self._open = None
        try:
            if calls := await asyncio.wait_for(recent_rounds(self._settings, 2), _PATIENCE):
                self._open = await asyncio.to_thread(self._wanted_in, calls[-1])
            self._problem = ""
        except (*TRANSIENT, UserError) as error:
            if self._problem != repr(error):
                log.warning("the federation cannot be reached", reason=repr(error))
            self._problem = repr(error)
        self._look_at = monotonic() + _LOOK_EVERY

    def _wanted_in(self, call: Round) -> tuple[str, list[str]] | None:
        if call.stage not in ("survey", "train") or (call.state != "stalled" and trouble(call)):
            return None
        member = Member.of(self._settings.federation, coordinating=False)
        if not PartyLog.read(member, self._settings).is_open(call):
            return None
        return call.run, [name for name in call.present if name != member.name]
