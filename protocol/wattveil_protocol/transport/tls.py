"""Reading a TLS certificate."""

from pathlib import Path

from cryptography import x509

from wattveil_protocol.errors import InputError


def load_certificate(path: Path) -> x509.Certificate:
    """Reads a PEM certificate."""
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path} is missing or is not a PEM certificate: restore it, or renew it") from None


def expiry(path: Path) -> str | None:
    """The day on which a certificate ends, in ISO 8601, or None if there is no such file."""
    if not path.exists():
        return None
    certificate = load_certificate(path)
    # cryptography 42 added the first name, and warns of the second.
    end = getattr(certificate, "not_valid_after_utc", None) or certificate.not_valid_after
    return end.date().isoformat()
