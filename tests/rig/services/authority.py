import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
_PEM = serialization.Encoding.PEM


class Authority:
    """A private CA. Each file that it writes for a name holds the certificate and its key."""

    def __init__(self, folder, name="ca"):
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.path = folder / f"{name}.pem"
        self.path.write_bytes(self._sign(self._name, self._key, 1, signs, is_ca=True))

    def issue(self, name, *alternatives, days=1):
        key, subject = ec.generate_private_key(ec.SECP256R1()), f"CN={name}"
        more = [x509.SubjectAlternativeName(alternatives)] if alternatives else []
        pem = self._sign(x509.Name.from_rfc4514_string(subject), key, days, *more)
        form = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        path = self._folder / f"{self.path.stem}-{name}.pem"
        path.write_bytes(pem + key.private_bytes(_PEM, *form))
        return path

    def _sign(self, subject, key, days, *extensions, is_ca=False):
        now = datetime.now(UTC)
        valid = (now - timedelta(days=7), now + timedelta(days=days))
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), *valid
        ).add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
