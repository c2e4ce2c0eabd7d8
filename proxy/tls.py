"""The TLS settings of the connections to the origin and to Redis."""

import ssl
from pathlib import Path


def client_context(
    ca_file: Path | None = None, cert_file: Path | None = None, key_file: Path | None = None
) -> ssl.SSLContext:
    """Checks the server's chain and name, against `ca_file` or else the system's authorities."""
    context = ssl.create_default_context(cafile=ca_file)
    # This default would refuse a CA from plain `openssl req -x509`, for its lack of a key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert_file:
        context.load_cert_chain(cert_file, key_file)
    return context
