"""Finding the rate that a table can take, from how many items it throttles."""

import math
import time

# Throttling is the only sign of the table's limit, so the rate settles where this share of the
# items is refused.
_REFUSED_SHARE = 0.02
# A rate that is too high is corrected within about this long, or within two requests.
_RESPONSE_SECONDS = 0.03
# After this long with no refusal, the rate rises twice as fast, and ever faster from then on.
_QUIET_SECONDS = 0.3
_RECENT_SECONDS = 0.5
# Until the first refusal, the rate is this many times the recent one. It doubles in about a second.
_RAMP = 1.4
# Throttling of a job's first few items says little, so the rate starts at what one partition takes.
_LEAST_FIRST_RATE = 1000.0


class AdaptiveRate:
    """A rate in items a second that follows what the table takes. `None` means no limit yet.

    Each refused item lowers it by a step, and each item sent raises it by a share of that step.
    """

    def __init__(self) -> None:
        self.rate: float | None = None
        # This is a moving average of the items that the table accepts each second.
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
        # The rate stays near what the table accepts, because a rate that goes unused is untested,
        # and a burst of refusals is only one event.
        least, most = min(self.rate, self._recent / 2), max(self.rate, self._recent * 3)
        self.rate = max(1.0, least, min(most, self.rate + step * (share * sent - refused)))
