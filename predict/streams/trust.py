"""Whose word is taken for a server's identity: the system's authorities, and those in SSL_CERT_FILE."""

import os
import ssl
from contextlib import suppress
from pathlib import Path

from phasebake.runtime.errors import InputError


def verifying_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python 3.13 also asks for extensions that the certificates of most cameras lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if own := os.environ.get("SSL_CERT_FILE"):
        try:
            context.load_verify_locations(own)
        except OSError as error:
            raise InputError(f"SSL_CERT_FILE is {own}, which is not a file of PEM certificates.") from error
        with suppress(OSError):  # OpenSSL reads the variable's file in place of the system's
            context.load_verify_locations(ssl.get_default_verify_paths().openssl_cafile)
    return context


def authorities_of(context: ssl.SSLContext) -> bytes:
    """As PEM. Ask after a handshake: of a folder of authorities, a context has only those that it used."""
    listed = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))).encode()
    # That list leaves out a camera's own certificate.
    own = os.environ.get("SSL_CERT_FILE")
    return listed + (Path(own).read_bytes() if own else b"")


def distrust(server: str, error: ssl.SSLCertVerificationError) -> str:
    return (
        f"the certificate of {server} is not trusted ({error.verify_message.rstrip('.')}). Use a host name "
        "that the certificate has, and set SSL_CERT_FILE to a PEM file with it or its authority"
    )
