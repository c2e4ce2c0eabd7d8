"""Counts what a pod has at the origin."""

from proxy.origin.ticket import STUCK, WORKING, Endpoint, State, Ticket


class Load:
    """The calls that take up places under the limit, and the places that are kept empty for a while."""

    def __init__(self) -> None:
        self.working = self.stuck = self.working_fills = self.stuck_fills = 0
        self.resting: list[float] = []
        """Until when each quick failure keeps its place. If it did not, it could fail the whole queue."""
        self.ghosts: list[float] = []
        """Until when the origin is taken to be still working on each call that was given up."""

    def move(self, ticket: Ticket, state: State) -> None:
        if ticket.state is WORKING:
            self.working -= 1
            self.working_fills -= ticket.is_fill
        elif ticket.state is STUCK:
            self.stuck -= 1
            self.stuck_fills -= ticket.is_fill
        ticket.state = state
        if state is WORKING:
            self.working += 1
            self.working_fills += ticket.is_fill
        elif state is STUCK:
            self.stuck += 1
            self.stuck_fills += ticket.is_fill

    def expire(self, now: float) -> None:
        self.resting = [until for until in self.resting if until > now]
        self.ghosts = [until for until in self.ghosts if until > now]

    def moving(self, is_distressed: bool) -> int:
        """Outside distress, only fills count."""
        return (self.working if is_distressed else self.working_fills) + len(self.resting)

    def standing(self, is_distressed: bool) -> int:
        return self.stuck + len(self.ghosts) if is_distressed else self.stuck_fills

    def facing(self, endpoint: Endpoint, is_distressed: bool, now: float) -> int:
        """What counts against the limit for one more call to this endpoint."""
        return self.moving(is_distressed) + (
            self.standing(is_distressed) if now >= endpoint.prompt_until else 0
        )
