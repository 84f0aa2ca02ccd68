"""Self-signed certificates, from the openssl command."""

import shutil
import ssl
import subprocess
from pathlib import Path

import pytest


def make_certificate(stem: Path, names: str = "IP:127.0.0.1") -> tuple[Path, Path]:
    """Returns a file with the certificate, and one that has its key as well."""
    if not shutil.which("openssl"):
        pytest.skip("there is no openssl command")
    certificate, key, both = (stem.with_suffix(suffix) for suffix in (".crt", ".key", ".pem"))
    subprocess.run(
        ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={stem.name}"]
        + ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        + ["-addext", f"subjectAltName={names}", "-out", str(certificate), "-keyout", str(key)],
        check=True,
        capture_output=True,
    )
    both.write_text(certificate.read_text() + key.read_text())
    return certificate, both


def server_context(certificate_and_key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_and_key)
    return context
