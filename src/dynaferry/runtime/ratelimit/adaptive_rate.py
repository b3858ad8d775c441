"""Finding the rate that a table takes, from how much it refuses."""

import math
import time

# Refusals are the only sign of where there is no room, so the rate settles at this share of them.
_REFUSED_SHARE = 0.02
# An excess is refused for about this long, or for two requests, before it is gone from the rate.
_RESPONSE_SECONDS = 0.03
# After this long with no refusal, the rate rises twice as fast, and ever faster from then on.
_QUIET_SECONDS = 0.3
_RECENT_SECONDS = 0.5
# Until the first refusal, the rate is this many times the recent one. It doubles in about a second.
_RAMP = 1.4
# A refusal of a job's first few items says little, so it starts from what one partition takes.
_LEAST_FIRST_RATE = 1000.0


class AdaptiveRate:
    """A rate in items a second that follows what the table takes. `None` means no limit yet.

    Each refused item lowers it by a step, and each item sent raises it by a share of that step.
    """

    def __init__(self) -> None:
        self.rate: float | None = None
        # Items taken a second, as a fading average.
        self._recent = 0.0
        self._observed_at = -math.inf
        self._refused_at: float | None = None

    def observe(self, done: int, refused: int) -> None:
        now = time.monotonic()
        kept = math.exp((self._observed_at - now) / _RECENT_SECONDS)
        self._recent, self._observed_at = self._recent * kept + done / _RECENT_SECONDS, now
        if refused:
            self._refused_at = now
            if self.rate is None:
                self.rate = self._recent = max(self._recent, _LEAST_FIRST_RATE)
        if self.rate is None:
            return
        if self._refused_at is None:
            self.rate = max(self.rate, _RAMP * self._recent)
            return
        sent = done + refused
        share = _REFUSED_SHARE * (1 + ((now - self._refused_at) / _QUIET_SECONDS) ** 2)
        step = 1 / max(_RESPONSE_SECONDS, 2 * sent / self.rate)
        # Near what is taken: an unused rate is untested, and a burst of refusals is one event.
        least, most = min(self.rate, self._recent / 2), max(self.rate, self._recent * 3)
        self.rate = max(1.0, least, min(most, self.rate + step * (share * sent - refused)))
