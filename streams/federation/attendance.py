"""Which parties are answering, and which of them can be summed together."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from purveyor.schemas.federation import Enrolment, FederationMessage


class Enrolled(FederationMessage):
    terms: Enrolment
    signed: bytes  # the message as it came


class Attendance(BaseModel):
    enrolled: dict[str, Enrolled] = {}  # each party's latest
    misses: dict[str, int] = {}
    back_at: dict[str, int] = {}  # the first round in which a party that has missed a deadline is waited for again

    def miss(self, name: str, round: int) -> None:
        """A party that keeps missing is waited for ever less often."""
        self.misses[name] = self.misses.get(name, 0) + 1
        self.back_at[name] = round + 3 ** (self.misses[name] - 1) - 1

    def group(self, answering: Iterable[str], round: int, quorum: int) -> dict[str, Enrolled]:
        """Empty if they make no quorum. Parties that have missed deadlines are taken early only if they are needed."""
        everyone = {name: self.enrolled[name] for name in sorted(answering)}
        reliable = {name: each for name, each in everyone.items() if self.back_at.get(name, 0) <= round}
        return _willing(reliable, quorum) or _willing(everyone, quorum)


def _willing(parties: Mapping[str, Enrolled], quorum: int) -> dict[str, Enrolled]:
    """The largest group that meets this quorum and that of each of its members."""
    for size in range(len(parties), quorum - 1, -1):
        if len(group := {name: each for name, each in parties.items() if each.terms.quorum <= size}) >= size:
            return group
    return {}
