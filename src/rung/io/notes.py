"""What was guessed or skipped in a file, in a few sentences however large the file is."""

from collections.abc import Iterable, Iterator

from rung.errors import Doubt, listed, together

_MOST_RUNS = 50


class Lines:
    """Line numbers in rising order, kept as runs."""

    def __init__(self, lines: Iterable[int] = ()) -> None:
        self.runs: list[list[int]] = []
        self.n_more = 0
        self.extend(lines)

    def extend(self, lines: Iterable[int]) -> None:
        for line in lines:
            if self.runs and line == self.runs[-1][1] + 1:
                self.runs[-1][1] = line
            elif len(self.runs) < _MOST_RUNS:
                self.runs.append([line, line])
            else:
                self.n_more += 1

    def __str__(self) -> str:
        runs = ", ".join(f"{a}" if a == b else f"{a} to {b}" for a, b in self.runs)
        more = f" and {self.n_more:,} more" if self.n_more else ""
        return f"line{'' if runs.isdigit() else 's'} {runs}{more}"


class Notes:
    """Each is said once. Those that differ only in their column or line are said together."""

    def __init__(self) -> None:
        self._said: dict[tuple[str, str], dict[str, None] | Lines | None] = {}
        self._quotes: dict[str, str] = {}
        self._doubts: dict[Doubt, None] = {}

    def quoting(self, cells: str, instead: str = "") -> str:
        """Gives back `cells`, a part of a note that a report must not repeat."""
        self._quotes[cells] = instead
        return cells

    def without_cells(self) -> list[str]:
        """The notes for a report, which may be sent where the table may not."""
        notes = list(self)
        for cells, instead in self._quotes.items():
            notes = [note.replace(cells, instead) for note in notes]
        return list(dict.fromkeys(notes))

    def add(self, message: str) -> None:
        self._said.setdefault((message, ""))

    def doubt(self, doubt: Doubt) -> None:
        self._doubts[doubt] = None

    def on_column(self, before: str, name: str, after: str) -> None:
        names = self._said.setdefault((before, after), {})
        assert isinstance(names, dict)
        names[name] = None

    def on_lines(self, before: str, lines: Iterable[int], after: str = "") -> None:
        if lines := list(lines):
            known = self._said.setdefault((before, after), Lines())
            assert isinstance(known, Lines)
            known.extend(lines)

    def __iter__(self) -> Iterator[str]:
        for (before, after), subject in self._said.items():
            if isinstance(subject, Lines):
                yield f"{before} {subject}. {after}".rstrip()
            elif subject:
                yield f"{before} {listed(subject)}{'' if after[0] in '.,:;' else ' '}{after}"
            else:
                yield before
        yield from together(self._doubts)
