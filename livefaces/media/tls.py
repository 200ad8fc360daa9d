"""TLS verification against the system's trust store plus the file in the `certificate` setting."""

import hashlib
import os
import socket
import ssl
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

lazy import truststore

from livefaces.config import ANY_CERTIFICATE
from livefaces.errors import UsageError
from livefaces.file_io import write_atomic

DEFAULT_TLS_PORTS = {"https": 443, "rtsps": 322}
HANDSHAKE_TIMEOUT_SECONDS = 4.0


def create_tls_context(certificate: str | None) -> ssl.SSLContext:
    """Return a client context that also trusts the PEM file `certificate`. The value "any" disables verification."""
    tls_context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # accept a camera's leaf certificate without its issuer's
    if certificate == ANY_CERTIFICATE:
        tls_context.check_hostname = False
        tls_context.verify_mode = ssl.CERT_NONE
    elif certificate:
        try:
            tls_context.load_verify_locations(certificate)
        except OSError as error:
            failure_reason = "holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
            raise UsageError(
                f"certificate must be a file of certificates, or any; {certificate}: {failure_reason}"
            ) from None
    return tls_context


def get_ffmpeg_tls_options(certificate: str | None) -> dict[str, str]:
    """Return the FFmpeg options that trust `certificate` in addition to the system's certificates.

    FFmpeg accepts only one CA file, and on Linux it looks for the system's bundle only at Red Hat's path.
    """
    if certificate == ANY_CERTIFICATE:
        return {"tls_verify": "0"}
    ca_files = [Path(certificate)] if certificate else []
    if certificate or sys.platform == "linux":
        ca_files += _list_system_ca_files()
    if not ca_files:
        return {}
    return {"ca_file": str(ca_files[0] if len(ca_files) == 1 else _write_ca_bundle(ca_files))}


def _list_system_ca_files() -> list[Path]:
    verify_paths = ssl.get_default_verify_paths()
    if verify_paths.cafile:
        return [Path(verify_paths.cafile)]
    return sorted(Path(verify_paths.capath or os.devnull).glob("*.0"))


def _write_ca_bundle(ca_files: list[Path]) -> Path:
    """Concatenate `ca_files` into a temporary file that is named by its content hash, and return its path."""
    bundle_content = b"\n".join(ca_file.read_bytes() for ca_file in ca_files if ca_file.exists())
    bundle_path = Path(_get_temporary_directory().name, hashlib.sha256(bundle_content).hexdigest())
    if not bundle_path.exists():
        bundle_path.parent.mkdir(0o700, exist_ok=True)  # the system's temporary-file cleaner may delete the directory
        write_atomic(bundle_path, bundle_content, durable=False)
    return bundle_path


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    """Return a temporary directory that is created on first use and lasts until the process exits."""
    return TemporaryDirectory()


def format_certificate_error(error: object, remedy: str = "a file that holds it, or to any") -> str | None:
    """Return a message that ends with `remedy` if `error` is a certificate verification error, and otherwise None."""
    if not isinstance(error, ssl.SSLCertVerificationError):
        return None
    return f"its certificate is not trusted ({error.verify_message.rstrip('.')}); set certificate to {remedy}"


def probe_certificate_error(address: str, certificate: str | None) -> str | None:
    """Repeat the TLS handshake with `address`, and return the certificate error message, if there is one.

    This is needed because FFmpeg reports a rejected certificate as a generic I/O error.
    """
    with suppress(OSError, ValueError, KeyError):
        url = urlsplit(address)
        default_port = DEFAULT_TLS_PORTS[url.scheme]
        with socket.create_connection(
            (url.hostname, url.port or default_port), HANDSHAKE_TIMEOUT_SECONDS
        ) as connection:
            try:
                create_tls_context(certificate).wrap_socket(connection, server_hostname=url.hostname).close()
            except ssl.SSLError as error:
                return format_certificate_error(error)
    return None
