"""The Ray gateway's checks of Host and API keys, without a cluster."""

import os
import subprocess
import sys

import pytest

from lockstep.ray._access import Access, Refusal


def status(access, local_address="127.0.0.1", path="/v1/models", **headers):
    try:
        access.admit(path, headers, local_address)
    except Refusal as refusal:
        return refusal.status
    return 200


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "::ffff:127.0.0.1", None])
def test_on_loopback_only_its_own_names_pass_by_default(address):
    access = Access([], [])
    for host in ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000", "[::1]"]:
        assert status(access, address, host=host) == 200, host
    for host in ["example.com", "example.com:8000", "localhost.example.com", "a@localhost"]:
        assert status(access, address, host=host) == 403, host


def test_other_addresses_check_the_host_once_some_are_allowed():
    assert status(Access([], []), "192.0.2.1", host="example.com") == 200
    assert status(Access([], ["*"]), host="example.com") == 200
    access = Access([], ["Proxy.example", "2001:db8::1"])
    for host in ["proxy.example:443", "[2001:db8::1]:80", "localhost"]:
        assert status(access, "192.0.2.1", host=host) == 200, host
    assert status(access, "192.0.2.1", host="example.com") == 403
    assert status(access, host="localhost", origin="http://example.com") == 403


def test_each_key_is_a_tenant():
    def tenant(access, headers):
        return access.admit("/v1/models", headers, None)

    access = Access(["one", "two\n"], [])
    one = tenant(access, {"authorization": "Bearer one"})
    assert one == tenant(access, {"x-api-key": "one"}) != tenant(access, {"x-api-key": "two"})
    assert "one" not in one and tenant(Access([], []), {"x-api-key": "one"}) == ""
    assert status(access) == status(access, authorization="Bearer é") == 401
    assert status(access, path="/health") == 200


@pytest.mark.parametrize("keys", [[""], ["key", " "]])
def test_an_empty_key_is_refused(keys):
    with pytest.raises(ValueError, match="empty"):
        Access(keys, [])


@pytest.mark.parametrize(("name", "value"), [("LOCKSTEP_API_KEY", ""), ("LLAMA_API_KEY", " ,")])
def test_so_is_an_empty_variable(name, value, tmp_path):
    command = [sys.executable, "-m", "lockstep.ray", "-m", tmp_path / "absent.gguf"]
    done = subprocess.run(command, env=os.environ | {name: value}, capture_output=True, text=True)
    assert done.returncode == 1 and f"{name} is set but holds no key" in done.stderr
