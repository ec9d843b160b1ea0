"""A fixture for tests that make many HTTP clients. Importing it turns it on."""

import pytest


@pytest.fixture(autouse=True)
def no_system_certificates(monkeypatch, tmp_path_factory):
    """Trust no certificate authority, since loading them all takes each client about 30 ms."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp()))
