"""A federation's keys and roster, in a folder."""

from purveyor.streams.federation.roster import Member, generate_key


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
