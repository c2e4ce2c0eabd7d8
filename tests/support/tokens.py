"""Key pairs, tokens signed with them, and a handler that publishes them."""

import json
import time
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.origin import Say

ISSUER, AUDIENCE = "shop", "api"
SECRET = "a secret that is long enough for each of the three HMAC algorithms"
_CURVES = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}


@cache
def _pair(kid, family):
    if family in _CURVES:
        return ec.generate_private_key(_CURVES[family]())
    return rsa.generate_private_key(65537, 2048) if family == "RSA" else ed25519.Ed25519PrivateKey.generate()


def private_key(kid="one", algorithm="RS256"):
    """Made once for each name and kind."""
    return _pair(kid, "RSA" if algorithm[:2] in ("RS", "PS") else algorithm)


def pem(kid="one", algorithm="RS256"):
    public = private_key(kid, algorithm).public_key()
    return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def jwk(name="one", algorithm="RS256", **members):
    public = jwt.get_algorithm_by_name(algorithm).to_jwk(private_key(name, algorithm).public_key(), True)
    return _without_none(public | {"kid": name, "alg": algorithm, "use": "sig"} | members)


def mint(sub="ann", *, now=None, ttl=300, kid="one", algorithm="RS256", key=None, header=None, **claims):
    """A token, as text. A claim or header field that is None is left out. HS algorithms use SECRET."""
    now = time.time() if now is None else now
    claims = {"sub": sub, "iss": ISSUER, "aud": AUDIENCE, "iat": now, "exp": int(now) + ttl} | claims
    key = key or (SECRET if algorithm.startswith("HS") else private_key(kid, algorithm))
    payload = json.dumps(_without_none(claims)).encode()
    bound = (jwt.Key.from_secret if algorithm.startswith("HS") else jwt.Key.load)(key, algorithm)
    return jwt.api_jws.encode(payload, bound, algorithm, _without_none({"kid": kid} | (header or {})))


def jwks(*keys):
    """A handler for an `Origin`. Each key is a JWK, or the name of an RS256 key."""
    body = json.dumps({"keys": [jwk(key) if isinstance(key, str) else key for key in keys]})
    return lambda request: Say(body, headers={"Content-Type": "application/json"})


def _without_none(members):
    return {name: value for name, value in members.items() if value is not None}
