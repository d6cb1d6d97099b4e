"""What `trimtab dev` shows: a scrolling log, and under it a table of the objects."""

from collections.abc import Iterable
from typing import Final

from rich.console import Console
from rich.constrain import Constrain
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trimtab.cli.dev_protocol import Row
from trimtab.kube.standard_status import Phase
from trimtab.values.text import printable, printable_lines

_COLOURS: Final = {"working": "cyan", "retrying": "yellow", "failed": "red", "handled": "green"}
_LEVELS: Final = {"DEBUG": "dim", "WARNING": "yellow", "ERROR": "red"}


class Screen:
    """In a pipe there is no live table; each object's changes are lines instead."""

    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 1000
        self._live: Live | None = None

    def open(self) -> None:
        if self._console.is_terminal:
            self._live = Live(
                console=self._console, get_renderable=self._live_table, transient=True
            )
            self._live.start()

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def say(self, text: str, style: str = "bold") -> None:
        self._console.print(Text(printable_lines(text), style), soft_wrap=True)

    def log(self, line: str) -> None:
        level = line[9:16].strip()  # The log format `short` has it after `HH:MM:SS `.
        self.say(line, _LEVELS.get(level, ""))

    def update(self, row: Row) -> None:
        before = self.rows.get(row.uid)
        if row.condition == "gone":
            self.rows.pop(row.uid, None)
        else:
            self.rows[row.uid] = row
        is_news = before is None or _cells(before) != _cells(row)
        if is_news and (row.phase or row.condition != "working") and not self._console.is_terminal:
            self.say("  ".join(filter(None, _cells(row))), "")

    def print_table(self, rows: Iterable[Row]) -> None:
        for line in self._console.render_lines(_table(list(rows), wrap=True), pad=False):
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            self._console.print(text)

    def _live_table(self) -> Constrain:
        # Those that need attention are the last to be cut off.
        rows = sorted(self.rows.values(), key=lambda row: row.condition == "handled")
        room = max(3, self._console.height // 2)
        table = _table(rows[:room], wrap=False)
        table.caption = f"and {len(rows) - room} more" if len(rows) > room else None
        # With room for the terminal's ^C, which would wrap the line and leave a row behind.
        return Constrain(table, self._console.width - 3)


def _cells(row: Row) -> tuple[str, ...]:
    state = row.phase or row.condition
    return (row.kind, row.namespace, row.name, state, row.operand_version, row.detail, row.status)


def _columns(row: Row, is_standard: bool) -> dict[str, Text]:
    ready = str(row.phase in (Phase.COMPLETE, Phase.RECONCILING)).lower() if row.phase else ""
    state = "PHASE" if is_standard else "STATE"
    titles = ("KIND", "NAMESPACE", "NAME", state, "VERSION", "MESSAGE", "STATUS", "READY")
    cells = {
        it: Text(printable(cell)) for it, cell in zip(titles, (*_cells(row), ready), strict=True)
    }
    cells[state].stylize(_COLOURS.get(row.condition, ""))
    return cells


def _table(rows: list[Row], *, wrap: bool) -> Table:
    table = Table(box=None, pad_edge=False)
    is_standard = any(row.phase for row in rows)
    lines = [_columns(row, is_standard) for row in sorted(rows, key=_cells)]
    titles = ["KIND", "NAMESPACE", "NAME"]
    titles += ["READY", "PHASE", "VERSION"] if is_standard else ["STATE"]
    for title in titles:
        table.add_column(title, no_wrap=True)
    for title in ("MESSAGE", "STATUS") if is_standard else ("STATUS", "MESSAGE"):
        if any(line[title] for line in lines) or (title == "STATUS" and not is_standard):
            titles.append(title)
            table.add_column(title, overflow="fold" if wrap else "ellipsis")
    for line in lines:
        for cell in line.values():
            cell.no_wrap = not wrap
        table.add_row(*(line[title] for title in titles))
    return table
