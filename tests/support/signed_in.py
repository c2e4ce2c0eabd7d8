"""An API with users and tenants, and the settings and headers to reach it with."""

import jwt
import pytest

from tests.support.origin import Say
from tests.support.routes import everything, product
from tests.support.tokens import AUDIENCE, ISSUER, SECRET, mint

JWT = {"jwt": {"secret": SECRET, "issuer": ISSUER, "audience": AUDIENCE}}
CHECK = {"check": {"path": "/whoami", "ttl": 10}}
ME = everything(name="me", path="/me", credentials="verify")


def catalogue(**settings):
    return product(credentials="verify", share_by=["tenant"], audit=0) | settings


class Api:
    """An origin that accepts a token as a bearer or as a session cookie, until it is signed out."""

    def __init__(self, origin, clock):
        self.origin, self._clock, self.signed_out, self.personal = origin, clock, set(), False
        self.is_lenient = False
        """It takes a bad credential for none, except on /whoami and /me."""
        self.moved = {}
        """The tenant that a session has switched to."""
        origin.handler = self

    def __call__(self, request):
        cookies = dict(pair.split("=", 1) for pair in request.get("Cookie", "=").split("; "))
        token = request.get("Authorization", "").removeprefix("Bearer ") or cookies.get("sessionid")
        claims = self._claims(token) if token else {}
        claims = claims or {} if self.is_lenient else claims
        if claims is None or (not claims and request.target in ("/whoami", "/me")):
            return Say(status=401)
        if request.target in ("/logout", "/leave"):
            self.signed_out.add(token)
        if request.target == "/whoami":
            return Say(claims)
        if ids := request.target.partition("?ids=")[2]:
            return Say([{"id": int(id), "tenant": claims.get("tenant")} for id in ids.split(",")])
        if claims.get("banned"):
            return Say(status=403, headers={"Cache-Control": "max-age=60"})
        user = {"user": claims.get("sub")} if self.personal or request.target == "/me" else {}
        return Say({"tenant": claims.get("tenant")} | user, headers={"Vary": "Cookie, Authorization"})

    def _claims(self, token):
        try:
            claims = jwt.decode(
                token,
                jwt.Key.load(SECRET, "HS256"),
                ["HS256"],
                {"verify_exp": False, "verify_iat": False},
                audience=AUDIENCE,
            )
        except jwt.PyJWTError:
            return None
        claims["tenant"] = self.moved.get(token, claims.get("tenant"))
        return claims if claims["exp"] > self._clock() and token not in self.signed_out else None

    @property
    def checks(self):
        return self.origin.targets.count("/whoami")


def token(user="ann", **claims):
    return mint(user, algorithm="HS256", **{"tenant": "a"} | claims)


def bearer(text):
    return {"Authorization": f"Bearer {text}"}


def session(text):
    return {"Cookie": f"_ga=GA1.{hash(text)}; csrftoken=c{hash(text)}; sessionid={text}"}


both = pytest.mark.parametrize(("identity", "send"), [(JWT, bearer), (CHECK, session)], ids=["jwt", "check"])
