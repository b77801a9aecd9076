"""Deferred imports cost nothing until they are used, and change nothing when they are."""

import subprocess
import sys

import pytest

from tests.paths import ROOT
from tfplugin.base.imports import deferred


@pytest.fixture(autouse=True)
def unloaded(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)


def test_a_lazy_module_loads_its_module_when_it_is_first_read():
    with deferred("colorsys"):
        import colorsys
    assert "colorsys" not in sys.modules
    assert colorsys.rgb_to_hsv is sys.modules["colorsys"].rgb_to_hsv


def test_a_module_that_is_used_meanwhile_stays_loaded():
    with deferred("colorsys"):
        from colorsys import rgb_to_hsv
    assert vars(sys.modules["colorsys"])["rgb_to_hsv"] is rgb_to_hsv


def test_what_a_launch_puts_off_still_works_afterwards():
    program = """
from tfplugin.process import startup
with startup.fast_imports():
    from tfplugin.process import tls
    identity = tls.self_signed()
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key
load_pem_private_key(identity.key_pem, None).public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
print(x509.Name.from_rfc4514_string("CN=a\\\\,b").rfc4514_string(), x509.RFC822Name("a@example.com").value)
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("CN=a\\,b a@example.com\n", "")


def test_a_module_that_is_loaded_already_is_left_alone():
    with deferred("subprocess"):
        assert sys.modules["subprocess"] is subprocess
    assert sys.modules["subprocess"] is subprocess


def test_the_handshake_needs_none_of_the_deferred_modules():
    """A newer grpc, protobuf or cryptography may use one. It would work, and slow every launch."""
    program = """
import os, sys
from resources.__main__ import main
from tfplugin.process import server, socket_folder, startup
def report(folder):
    unused = startup.UNUSED_AT_START
    print([name for name in unused if name in sys.modules], file=sys.stderr, flush=True)
    folder.exit()
socket_folder.SocketFolder.remove_stale_folders = report
os.environ.update(TF_PLUGIN_MAGIC_COOKIE=server.COOKIE, PLUGIN_CLIENT_CERT="set")
main()
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("1|6|unix|") and result.stderr == "[]\n"
