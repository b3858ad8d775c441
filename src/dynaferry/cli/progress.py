"""Shows a job's progress on a terminal."""

import time
from collections.abc import Sequence
from typing import Any

from dynaferry.base.reporting import Progress, duration

_BAR_WIDTH = 12


class ProgressText:
    """Describes the progress of one job or table, with its speed over the last 20 seconds."""

    def __init__(self) -> None:
        self._history: list[tuple[float, Progress]] = []

    def describe(self, progress: Progress) -> str:
        now = time.monotonic()
        recent = [(at, p) for at, p in self._history if p.phase == progress.phase and now - at < 20]
        self._history = (
            recent if recent and now - recent[-1][0] < 0.2 else [*recent, (now, progress)]
        )
        then, earlier = self._history[0]
        parts = [f"{progress.records:,} records"] if progress.records else []
        if now - then > 0.4 and progress.records > earlier.records:
            parts.append(f"{(progress.records - earlier.records) / (now - then):,.0f}/s")
            if progress.fraction and (gained := progress.fraction - (earlier.fraction or 0)) > 0:
                parts.append(f"{duration((1 - progress.fraction) * (now - then) / gained)} left")
        return ", ".join(filter(None, [*parts, progress.detail]))


class ProgressBars:
    """Redraws progress lines in place on stderr. Each has a label, a fraction and a text."""

    def __init__(self) -> None:
        self._live: Any = None

    def draw(self, lines: Sequence[tuple[str, float | None, str]]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if self._live is None:
            self._live = Live(
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                auto_refresh=False,
            )
            self._live.start()
        width, height = self._live.console.size
        grid = Table.grid(padding=(0, 1))
        grid.add_column(no_wrap=True, max_width=width // 2)
        grid.add_column(width=_BAR_WIDTH)
        grid.add_column(justify="right", min_width=4)
        # Several lines would not fit on the screen if they were allowed to wrap.
        grid.add_column(no_wrap=len(lines) > 1)
        for label, fraction, text in lines[: max(1, height - 2)]:
            bar = ProgressBar(None if fraction is None else 1, fraction or 0, _BAR_WIDTH)
            grid.add_row(
                Text(label), bar, "" if fraction is None else f"{fraction:.0%}", Text(text)
            )
        self._live.update(grid, refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None
