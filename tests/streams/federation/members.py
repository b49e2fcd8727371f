"""A federation's keys and roster, in a folder, and its members passing their messages by hand."""

from purveyor.models.backorder.coordinator import plan
from purveyor.models.backorder.training import deal
from purveyor.schemas.settings import Settings
from purveyor.streams.federation import crypto
from purveyor.streams.federation.participant import Participant
from purveyor.streams.federation.roster import Member, generate_key
from purveyor.streams.federation.run import FederationRun, SavedRun
from tests.models.backorder.planted import planted


class Members:
    def __init__(self, folder, settings, parties=("party-1", "party-2", "party-3"), **federation):
        self.folder, self.parties, self._settings, self._federation = folder, parties, settings, federation
        folder.mkdir(exist_ok=True)
        self.roster = folder / "roster.toml"
        lines = [f'coordinator = "{generate_key(self.key("coordinator"))}"']
        lines += [f'parties.{name} = "{generate_key(self.key(name))}"' for name in parties]
        self.roster.write_text("\n".join(lines))

    def key(self, name):
        return self.folder / f"{name}.key"

    def settings(self, name, **changes):
        own = self._federation | {"roster": self.roster, "key": self.key(name)} | changes
        return self._settings.model_copy(update={"federation": self._settings.federation.model_copy(update=own)})

    def __getitem__(self, name):
        return Member.of(self.settings(name).federation, coordinating=name == "coordinator")


class Rehearsal:
    """A run without Kafka. `received` is every message that the coordinator has been sent."""

    def __init__(self, folder, count=5, lead=None, terms=None, **federation):
        self.shares = deal(planted()[0], count, None)
        self.members = Members(
            folder, Settings(data=str(folder), kafka="unused:1"), list(self.shares), **{"rounds": 3} | federation
        )
        self.terms, self.parties, self.received = terms or {}, {}, []
        for name in self.shares:
            self.restart(name)
        settings = self.members.settings("coordinator", **lead or {})
        saved = SavedRun(plan=plan(settings), private_plan=plan(settings, private=True), offsets={})
        self.run = FederationRun.begin(self.members["coordinator"], settings.federation.quorum or 1, saved)

    def restart(self, name):
        self.parties[name] = Participant(self.shares[name], self.members.settings(name, **self.terms.get(name, {})))

    def reply(self, name, call=None, instruction=None):
        value = crypto.write_round(self.run.member, call or self.run.call(), instruction or self.run.instruction())
        self.received.append(self.parties[name].reply(*crypto.read_round(value, self.run.member.roster)))
        return self.received[-1]

    def step(self, *, without=()):
        for name in self.parties:
            if name not in without:
                self.run.receive(self.reply(name))
        assert self.run.can_close
        self.run.close_step()
        self.run = FederationRun.from_bytes(self.run.member, self.run.quorum, self.run.to_bytes())

    def until(self, round, phase=None, *, without=()):
        for _ in range(40):
            if self.run.saved.round >= round and phase in (None, self.run.saved.phase):
                return self
            self.step(without=without)
        raise AssertionError("the run goes round in circles")
