"""What the limiter knows about an endpoint, and about one call to it."""

from enum import Enum, auto

from proxy.origin.baseline import Baseline

LONG = 5.0
"""A call that succeeds after this long, at an origin with room, was waiting for something and not working."""


class Endpoint:
    """Requests of one shape, which the origin is taken to treat alike."""

    def __init__(self) -> None:
        self.baseline = Baseline()
        self.in_flight = self.queued = 0
        self.busy_since = 0.0
        """When it last had no call in flight."""
        self.learned_at = 0.0
        self.open_pair: list[float] | None = None
        self.bad_run = 0
        """How many of its calls in a row have failed or been overdue."""
        self.failures = self.losses = self.waits = 0.0
        """The recent shares of its calls that failed, that got no answer in time, and that were `LONG`."""
        self.prompt_until = 0.0
        """It has just answered as usual, so calls that are stuck are not in its way."""
        self.strained_in = self.spared_in = -1
        """The latest spells of distress in which it suffered, and in which it was seen not to."""
        self.allowance = 0
        """While it is spared, how many calls it may have outside the limit."""

    @property
    def is_answering(self) -> bool:
        return self.losses < 0.25

    @property
    def is_long_polled(self) -> bool:
        return self.waits > 0.1 and self.is_answering


class State(Enum):
    """Where a call is."""

    NEW = "it has not arrived"
    QUEUED = "it waits for its turn"
    WORKING = "at the origin, and counted against the limit"
    STUCK = "at the origin and overdue, so either a long poll or a sign of overload"
    EXEMPT = "at the origin, on an endpoint that has no part in its distress"
    DONE = "it has ended, or was refused"


class Result(Enum):
    """What a call says about the origin."""

    OK = auto()
    FAILED = auto()
    TIMED_OUT = auto()
    ABANDONED = auto()
    """Its client left first."""
    NOTHING = auto()
    """It was refused for the client's mistake, or never reached the origin."""


NEW, QUEUED, WORKING, STUCK, EXEMPT, DONE = State  # faster to read than attributes
OK, FAILED, TIMED_OUT, ABANDONED, NOTHING = Result


class Ticket:
    """One call's place in the queue, and then at the origin."""

    pair: list[float]

    def __init__(
        self, endpoint: Endpoint, is_fill: bool, background: bool = False, is_capped: bool = True
    ) -> None:
        self.endpoint, self.is_fill, self.background = endpoint, is_fill, background
        self.is_capped = is_capped
        """The configured ceilings apply to it."""
        self.state = NEW
        self.queued_at = self.began = 0.0
        self.load = 0
        """How many calls counted against the limit when it began, itself among them."""
        self.stalls = 0.0
        """The limiter's count of its own stalls when it began."""
        self.is_blind = False
        """Its endpoint had never answered when it began."""
        self.is_probe = False
        """It was sent beyond the limit, to see whether the stuck calls are in anybody's way."""
        self.went_badly = False

    def wake(self, refusal: str) -> None:
        """Its wait in the queue is over. Without a refusal, it has its turn."""
