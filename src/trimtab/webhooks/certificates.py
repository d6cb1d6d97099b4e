"""Makes and renews a CA and the server's certificate.

A new CA is published long before it signs, and an old one stays until it expires. So whichever
certificate a replica serves, the API server trusts it.
"""

import ipaddress
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Final

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Certificates are valid from this long ago, for clocks that are behind ours.
_BACKDATED: Final = timedelta(hours=1)
# A CA lasts as long as so many of the server's certificates.
_CA_LIFETIMES: Final = 4
_MOST_EARLIER_HOSTS: Final = 15
_BLOCK = re.compile(rb"-----BEGIN [A-Z ]+-----.+?-----END [A-Z ]+-----", re.DOTALL)


@dataclass(frozen=True, slots=True, repr=False)
class Material:
    """PEM texts."""

    certificate: bytes = b""
    key: bytes = b""
    # The oldest first, and their keys in the same order.
    authorities: bytes = b""
    authority_keys: bytes = b""


@dataclass(frozen=True, slots=True)
class _Pair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


def blocks(pem: bytes) -> list[bytes]:
    return [it.replace(b"\r", b"") + b"\n" for it in _BLOCK.findall(pem)]


def is_self_signed(pem: bytes) -> bool:
    certificate = x509.load_pem_x509_certificate(pem)
    return certificate.issuer == certificate.subject


def renewed(material: Material, host: str, now: datetime, lifetime: timedelta) -> Material:
    """The material with those parts made anew that expire soon, are damaged or lack the host."""
    found = _pairs(material.authorities, material.authority_keys)
    authorities = [it for it in found if it.certificate.not_valid_after_utc > now]
    if not authorities or authorities[-1].certificate.not_valid_after_utc < now + 2 * lifetime:
        authorities.append(_issue(None, [], now, now + _CA_LIFETIMES * lifetime))
    since = now - _BACKDATED - lifetime / 3
    known = [it for it in authorities if it.certificate.not_valid_before_utc <= since]
    signer = known[-1] if known else authorities[0]
    until = min(now + lifetime, signer.certificate.not_valid_after_utc)
    own = next(iter(_pairs(material.certificate, material.key)), None)
    # Replicas may be reached under different names, and must not take turns at replacing them.
    hosts = _hosts(own.certificate) if own else []
    if (
        own is None
        or _as_name(host) not in hosts
        or not any(own.certificate.issuer == it.certificate.subject for it in authorities)
        or own.certificate.not_valid_after_utc < min(now + lifetime / 2, until)
    ):
        names = dict.fromkeys([*hosts[-_MOST_EARLIER_HOSTS:], _as_name(host)])
        own = _issue(signer, list(names), now, until)
    return Material(*_as_pem([own]), *_as_pem(authorities))


def self_signed(hosts: list[str], password: str | None) -> tuple[bytes, bytes]:
    now, names = datetime.now(UTC), list(dict.fromkeys(map(_as_name, hosts)))
    pair = _issue(None, names, now, now + timedelta(days=3650))
    certificate, key = _as_pem([pair])
    if password:
        lock = serialization.BestAvailableEncryption(password.encode())
        key = pair.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock
        )
    return certificate, key


def _pairs(certificates: bytes, keys: bytes) -> list[_Pair]:
    pairs = []
    for certificate_pem, key_pem in zip(blocks(certificates), blocks(keys), strict=False):
        try:
            certificate = x509.load_pem_x509_certificate(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            continue
        if (
            isinstance(key, ec.EllipticCurvePrivateKey)
            and key.public_key() == certificate.public_key()
        ):
            pairs.append(_Pair(certificate, key))
    return pairs


def _as_pem(pairs: list[_Pair]) -> tuple[bytes, bytes]:
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return (
        b"".join(it.certificate.public_bytes(pem) for it in pairs),
        b"".join(
            it.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain) for it in pairs
        ),
    )


def _as_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _hosts(certificate: x509.Certificate) -> list[x509.GeneralName]:
    values = (it.value for it in certificate.extensions)
    return next((list(it) for it in values if isinstance(it, x509.SubjectAlternativeName)), [])


def _issue(
    signer: _Pair | None, hosts: list[x509.GeneralName], now: datetime, until: datetime
) -> _Pair:
    """Make a key and its certificate. With no signer, it is that of a self-signed CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    serial, is_ca = x509.random_serial_number(), not signer
    title = f"Trimtab webhook CA {serial % 16**8:08x}" if is_ca else "Trimtab webhooks"
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
    signing_key = signer.key if signer else key
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(signer.certificate.subject if signer else subject)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()),
            critical=False,
        )
    )
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        builder = builder.add_extension(purpose, critical=False)
    return _Pair(builder.sign(signing_key, hashes.SHA256()), key)
