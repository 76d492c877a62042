"""Certificate authorities under the strict rules that Python 3.13 turns on."""

import contextlib
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import wattveil
from wattveil_protocol.transport.broker_settings import Broker
from wattveil_protocol.transport.tls import distrust, load_certificate


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    usual = ssl.create_default_context

    def strict(*arguments, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    wattveil.init(tmp_path / "trial", host="broker.example")
    return tmp_path / "trial"


def shake_hands(client, server, host="broker.example"):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)
    for end in ends * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return [end.getpeercert() for end in ends]


def broker_of(fleet):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=fleet / "broker/authority.crt")
    context.load_cert_chain(fleet / "broker/broker.crt", fleet / "broker/broker.key")
    return context


def test_our_own_authority_passes_the_strict_rules_at_both_ends(fleet):
    client, server = ssl.create_default_context(cafile=fleet / "fleet/authority.crt"), broker_of(fleet)
    client.load_cert_chain(fleet / "fleet/client.crt", fleet / "fleet/client.key")
    server.load_verify_locations(fleet / "broker/revoked.crl")
    server.verify_mode, server.verify_flags = (
        ssl.CERT_REQUIRED,
        server.verify_flags | ssl.VERIFY_CRL_CHECK_LEAF,
    )
    assert all(shake_hands(client, server))


def test_an_authority_with_no_key_usage_is_trusted_if_its_owner_names_it(fleet):
    """That is what `openssl req -x509` makes."""
    ours, now = load_certificate(fleet / "fleet/authority.crt"), datetime.now(UTC)
    key = serialization.load_pem_private_key((fleet / "fleet/authority.key").read_bytes(), None)
    plain = x509.CertificateBuilder(
        ours.subject, ours.subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    plain = plain.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    (path := fleet / "plain.crt").write_bytes(
        plain.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    )
    with pytest.raises(ssl.SSLCertVerificationError) as refused:
        shake_hands(ssl.create_default_context(cafile=path), broker_of(fleet))
    assert "Python 3.13 on, such an authority must be named in live.ca_file" in distrust(
        refused.value, "live.ca_file"
    )
    named = Broker("mqtts://broker.example", ca_file="plain.crt").address(fleet, "gw0").tls
    assert shake_hands(named, broker_of(fleet))[0]
    with pytest.raises(ssl.SSLCertVerificationError) as refused:
        shake_hands(named, broker_of(fleet), "other.example")
    assert "the host's name" in distrust(refused.value, "live.ca_file")
