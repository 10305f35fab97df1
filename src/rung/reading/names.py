"""Finding a file's columns by the names that a user or a model gives."""

from collections.abc import Collection, Iterator, Mapping

from rung.errors import RungError, listed, no_such, option
from rung.tables.text import key


class Names:
    """A file's column names. `repeats` gives its own name for each that it has more than once.

    Such a name does no harm until it is asked for.
    """

    def __init__(self, names: list[str], repeats: Mapping[str, str]) -> None:
        self._names, self.repeats = dict.fromkeys(names), repeats
        self._alike: dict[str, list[str]] = {}
        for name in names:
            self._alike.setdefault(key(repeats.get(name, name)), []).append(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def without(self, names: Collection[str]) -> "Names":
        return Names([name for name in self if name not in names], self.repeats)

    def find(self, name: str) -> str | None:
        """The column called `name`, if need be in another letter case or spacing."""
        if name in self._names:
            return name
        alike = self._alike.get(key(name), [])
        self.check_distinct(alike)
        return alike[0] if len(alike) == 1 else None

    def need(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise no_such("column", name, self)
        return found

    def every(self, name: str) -> list[str]:
        """As `need`, but a repeated name gives all its columns."""
        alike = [each for each in self._alike.get(key(name), []) if each in self.repeats]
        return alike or [self.need(name)]

    def check_distinct(self, names: Collection[str]) -> None:
        if repeated := dict.fromkeys(self.repeats[n] for n in names if n in self.repeats):
            raise RungError(
                f"The header names {listed(repeated)} more than once. Rename those columns or "
                "drop them, or if the header is in another row, say which with "
                f"{option('header_row')}."
            )
