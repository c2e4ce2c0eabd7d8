"""The configuration that is in force."""

from dataclasses import dataclass

from proxy.config.schema import Settings
from proxy.model import Request
from proxy.rules.keys import Profile
from proxy.rules.plan import Plan, plan
from proxy.rules.routes import Router


@dataclass(slots=True)
class Current:
    """A reload replaces `settings` and `router`, so whoever needs them holds this."""

    settings: Settings
    router: Router
    enabled: bool = True
    """The configuration and the kill switch both allow caching."""

    def plan(self, request: Request, profile: Profile | None = None) -> Plan:
        return plan(self.router, request, self.enabled, profile)
