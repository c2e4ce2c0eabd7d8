"""Turns a JWKS, a PEM file or a secret into keys, each bound to one algorithm."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from cryptography.x509 import load_pem_x509_certificate
from jwt import PyJWK, PyJWTError, get_algorithm_by_name

_PEM = re.compile(rb"-----BEGIN ((?:RSA )?PUBLIC KEY|CERTIFICATE)-----[^-]*-----END \1-----")
_CURVES = {"secp256r1": "ES256", "secp256k1": "ES256K", "secp384r1": "ES384", "secp521r1": "ES512"}
_UNREADABLE = (PyJWTError, UnsupportedAlgorithm, ValueError, TypeError)
_PRIVATE = "a private key, where only the public one belongs"


class KeysError(Exception):
    """Keys that cannot be had or used. The message never quotes them, as a library's would."""


@dataclass(frozen=True)
class SigningKey:
    """A key that vouches for tokens. Two are equal if they accept the same tokens."""

    id: str | None
    algorithm: str
    material: bytes = field(repr=False)
    key: Any = field(repr=False, compare=False)

    def signed(self, message: bytes, signature: bytes) -> bool:
        return get_algorithm_by_name(self.algorithm).verify(message, self.key, signature)


@dataclass(frozen=True)
class KeySet:
    """The usable keys of a document, and what its other keys are."""

    keys: frozenset[SigningKey]
    unusable: tuple[str, ...] = ()

    @property
    def problem(self) -> str | None:
        if self.keys:
            return None
        return "holds no usable key" + (f", only {'; '.join(self.unusable)}" if self.unusable else "")


def from_secret(secret: str, algorithm: str | None) -> KeySet:
    algorithm = algorithm or "HS256"
    try:
        key = get_algorithm_by_name(algorithm).prepare_key(secret)
    except _UNREADABLE:
        raise KeysError("is a key in PEM, SSH or JWK form, not a shared secret") from None
    return KeySet(frozenset([SigningKey(None, algorithm, key, key)]))


def from_file(data: bytes, algorithm: str | None) -> KeySet:
    if b"PRIVATE KEY-----" in data:
        raise KeysError(f"holds {_PRIVATE}")
    if not (blocks := list(_PEM.finditer(data))):
        return from_json(data, algorithm, "a PEM public key, a certificate, a JWK or a JWKS")
    try:
        keys = [load_pem_public_key(block[0]) for block in blocks if block[1] != b"CERTIFICATE"]
        # The rest of a chain are authorities, whose keys do not speak for the issuer.
        leaves = [block[0] for block in blocks if block[1] == b"CERTIFICATE"][:1]
        keys += [load_pem_x509_certificate(leaf).public_key() for leaf in leaves]
    except _UNREADABLE:
        raise KeysError("holds a PEM block that cannot be read") from None
    try:
        return KeySet(frozenset(_bind(None, key, algorithm or _usual_algorithm(key)) for key in keys))
    except KeysError as error:
        raise KeysError(f"holds {error}") from None


def from_json(data: bytes, algorithm: str | None, expected: str = "a JWKS") -> KeySet:
    try:
        document = json.loads(data)
    except ValueError, RecursionError:
        document = None
    if not isinstance(document, dict):
        raise KeysError(f"is not {expected}")
    if "jwks_uri" in document:
        raise KeysError("is an OpenID configuration; the keys are at the URL in its jwks_uri")
    members = [document] if "kty" in document else document.get("keys")
    if not isinstance(members, list):
        raise KeysError(f"is not {expected}")
    keys, unusable = set(), set()
    for member in members:
        try:
            keys.add(_from_jwk(member, algorithm))
        except KeysError as error:
            unusable.add(str(error))
    return KeySet(frozenset(keys), tuple(sorted(unusable)))


def _from_jwk(jwk: Any, for_rsa: str | None) -> SigningKey:
    if not isinstance(jwk, dict) or not isinstance(jwk.get("kid"), str | None):
        raise KeysError("a malformed key")
    if jwk.get("kty") == "oct":
        raise KeysError("a shared secret, which belongs in `secret`")
    if "d" in jwk:
        raise KeysError(_PRIVATE)
    try:
        if jwk.get("use", "sig") != "sig" or "verify" not in jwk.get("key_ops", ["verify"]):
            raise KeysError("a key for encryption")
        # Only RSA leaves a choice: a curve has one algorithm.
        is_open = jwk.get("kty") == "RSA" and for_rsa and for_rsa.startswith(("RS", "PS"))
        parsed = PyJWK(jwk, jwk.get("alg") or (for_rsa if is_open else None))
    except (*_UNREADABLE, NotImplementedError):
        raise KeysError("a key that is malformed or has an unknown algorithm") from None
    return _bind(jwk.get("kid"), parsed.key, parsed.algorithm_name)


def _usual_algorithm(key: object) -> str:
    if isinstance(key, ec.EllipticCurvePublicKey):
        return _CURVES.get(key.curve.name, "ES256")
    return "RS256" if isinstance(key, rsa.RSAPublicKey) else "EdDSA"


def _bind(id: str | None, key: Any, algorithm: str) -> SigningKey:
    method = get_algorithm_by_name(algorithm)
    try:
        method.prepare_key(key)
    except _UNREADABLE:
        raise KeysError(f"a key that does not fit {algorithm}") from None
    if method.check_key_length(key):
        raise KeysError("an RSA key of under 2048 bits")
    return SigningKey(id, algorithm, key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo), key)
