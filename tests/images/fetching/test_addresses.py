import pytest

from etl.images.fetching.addresses import is_public, looks_private


@pytest.mark.parametrize(
    "address",
    [
        *["127.0.0.1", "127.9.9.9", "10.0.0.1", "172.16.0.1", "192.168.1.1"],
        *["169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "255.255.255.255"],
        *["::", "::1", "fe80::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff0e::1"],
        *["::ffff:127.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:7f00:1::"],
    ],
)
def test_local_addresses_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_internet_addresses_are_public(address):
    assert is_public(address)


@pytest.mark.parametrize(
    "host",
    ["localhost", "LOCALHOST.", "a.localhost", "nas", "db.internal", "2130706433", "0x7f.1", "0177.0.0.1", "::1"],
)
def test_a_local_host_is_known_by_its_spelling(host):
    assert looks_private(host)


@pytest.mark.parametrize("host", ["example.com", "10.example.com", "93.184.216.34"])
def test_a_public_spelling_passes(host):
    assert not looks_private(host)
