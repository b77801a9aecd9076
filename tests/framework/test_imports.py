"""Deferred imports cost nothing until they are used, and change nothing when they are."""

import re
import subprocess
import sys

import pytest

from tests.paths import ROOT
from tfplugin.base.imports import called_later, deferred, patterns_deferred


@pytest.fixture(autouse=True)
def unloaded(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)


def test_a_stand_in_loads_its_module_when_it_is_first_read():
    with deferred("colorsys"):
        import colorsys
    assert "colorsys" not in sys.modules
    assert colorsys.rgb_to_hsv is sys.modules["colorsys"].rgb_to_hsv


def test_a_module_that_is_used_meanwhile_stays_loaded():
    with deferred("colorsys"):
        from colorsys import rgb_to_hsv
    assert vars(sys.modules["colorsys"])["rgb_to_hsv"] is rgb_to_hsv


def test_a_function_loads_its_module_when_it_is_first_called():
    with deferred(given=called_later("colorsys", "rgb_to_hsv")):
        from colorsys import rgb_to_hsv
    assert "colorsys" not in sys.modules
    assert rgb_to_hsv(0, g=1, b=0) == sys.modules["colorsys"].rgb_to_hsv(0, 1, 0)


def test_only_the_named_modules_patterns_are_compiled_at_their_use():
    with patterns_deferred(__name__):
        broken, letters = re.compile("("), re.compile("[a-z]+", re.IGNORECASE)
    with patterns_deferred("another"):
        assert isinstance(re.compile("a"), re.Pattern)
    assert letters.findall("Ab 1 c") == ["Ab", "c"]
    with pytest.raises(re.error):
        broken.match("")


def test_what_a_launch_puts_off_still_works_afterwards():
    program = """
from tfplugin.host import startup
with startup.lean(), startup.keys_only():
    from tfplugin.host import tls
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
from tfplugin.host import process, server, startup
def report(folder):
    unused = (*startup.UNUSED_AT_START, *startup.GIVEN_AT_START, startup.OLD_BINDINGS)
    print([name for name in unused if name in sys.modules], file=sys.stderr, flush=True)
    folder.exit()
process.SocketFolder.sweep = report
os.environ.update(TF_PLUGIN_MAGIC_COOKIE=server.COOKIE, PLUGIN_CLIENT_CERT="set")
main()
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("1|6|unix|") and result.stderr == "[]\n"
