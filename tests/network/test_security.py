import json
from contextlib import closing

import pytest
import zmq

from streamer.client import Client, Control, StreamerError
from streamer.errors import UserError
from streamer.live.control import ControlServer
from streamer.network.security import make_client_key
from streamer.outputs import open_outputs
from streamer.outputs.zeromq import Publisher
from streamer.settings import load_settings
from tests.support.rig import Rig
from tests.support.waiting import wait_until


def test_only_a_client_whose_key_is_in_the_folder_gets_anything(tmp_path):
    good = make_client_key(tmp_path / "keys", "lab-pc")
    revoked = make_client_key(tmp_path / "keys", "old").rename(tmp_path / "old.key")
    foreign = make_client_key(tmp_path / "other", "lab-pc")
    (tmp_path / "keys" / "damaged.key").write_text("{")
    with Rig(tmp_path, {"network.keys": tmp_path / "keys"}) as rig:
        keys = (None, revoked, foreign)
        refused = [rig.enter_context(Client(rig.address, key=key, wait=0)) for key in keys]
        voice = rig.client(key=good)
        for key in keys:
            with closing(Control(rig.control, key, 0.3)) as peer, pytest.raises(StreamerError):
                peer.request("pause")
        rig.say(0.5)
        assert wait_until(lambda: voice.latest(60)).arousal == 0.5
        assert voice.marker("mine").result().ok
        assert [each.status for each in refused] == [None] * 3
        assert rig.kinds() == ["marker"]
        assert rig.client(key=make_client_key(tmp_path / "keys", "added-while-running")).status


def test_keys_are_private_and_never_replaced(tmp_path):
    first, second = (make_client_key(tmp_path / "keys", name) for name in "ab")
    assert json.loads(first.read_text())["device"] == json.loads(second.read_text())["device"]
    assert {path.stat().st_mode & 0o77 for path in first.parent.iterdir()} == {0}
    with pytest.raises(UserError, match="exists"):
        make_client_key(first.parent, "a")


@pytest.mark.parametrize("address", ["tcp://*:*", "tcp://0.0.0.0:*", "tcp://[::]:*", "eth0:*"])
def test_reaching_beyond_loopback_is_refused_before_any_socket_opens(address, monkeypatch):
    monkeypatch.delattr(zmq, "Context")
    with pytest.raises(UserError, match="--allow-unencrypted"):
        Publisher(load_settings(None, {"network.bind": address}))
    settings = load_settings(None, {"network.control": address, "network.allow_unencrypted": True})
    with pytest.raises(UserError, match="affect-streamer keys"):
        ControlServer(None, settings)


@pytest.mark.parametrize("flags", [{"outputs.lsl": True}, {"outputs.osc": "192.0.2.1:9000"}])
def test_lsl_and_distant_osc_need_consent(flags):
    with pytest.raises(UserError, match="--allow-unencrypted"):
        open_outputs(load_settings(None, flags))


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"network.bind": "five"}, "not an address"),
        ({"network.bind": "tcp://127.0.0.1:70000"}, "not an address"),
        ({"network.bind": "localhost:*", "network.keys": "no-such-folder"}, "affect-streamer keys"),
    ],
)
def test_a_mistake_is_named(flags, complaint):
    with pytest.raises(UserError, match=complaint):
        Publisher(load_settings(None, flags))


def test_a_port_in_use_is_named():
    with closing(Publisher(load_settings(None, {"network.bind": "localhost:*"}))) as first:
        settings = load_settings(None, {"network.bind": first.address})
        with pytest.raises(UserError, match=f"{first.address} is in use"):
            Publisher(settings)
