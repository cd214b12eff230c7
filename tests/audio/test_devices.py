import os
import subprocess
import sys

import pytest

from streamer.audio.devices import Chooser, Device
from streamer.errors import UserError

YETI = "Yeti Stereo Microphone: USB Audio (hw:{},0)".format
WEBCAM = "C920 Webcam: USB Audio (hw:{},0)".format


def devices(*names):
    return [Device(number, name, 2, 48_000, number == 0) for number, name in enumerate(names)]


def test_finds_a_part_of_a_name_in_any_case():
    assert Chooser(" yeti ").choose(devices(WEBCAM(1), YETI(2))).number == 1


def test_a_whole_name_wins_over_a_longer_one():
    assert Chooser("default").choose(devices("sysdefault", "default")).name == "default"


def test_without_a_name_it_follows_the_default():
    chooser = Chooser("")
    assert chooser.choose(devices(YETI(1), WEBCAM(2))).name == YETI(1)
    assert chooser.choose(devices(WEBCAM(2))).name == WEBCAM(2)


def test_a_name_that_fits_several_lists_them():
    with pytest.raises(UserError, match=r"fits several.*C920.*Yeti"):
        Chooser("USB").choose(devices(YETI(1), WEBCAM(2)))


def test_a_name_copied_from_the_list_survives_another_card_number():
    assert Chooser(YETI(1)).choose(devices(WEBCAM(1), YETI(3))).name == YETI(3)


def test_it_waits_for_its_own_microphone_though_another_fits_the_name():
    chooser = Chooser("USB")
    chooser.choose(devices(YETI(1)))
    with pytest.raises(UserError, match='No microphone is named "Yeti'):
        chooser.choose(devices(WEBCAM(1)))
    assert chooser.choose(devices(WEBCAM(1), YETI(2))).name == YETI(2)


def test_it_does_not_fall_back_on_a_twin():
    chooser = Chooser(YETI(2))
    assert chooser.choose(devices(YETI(1), YETI(2))).name == YETI(2)
    with pytest.raises(UserError, match="No microphone"):
        chooser.choose(devices(YETI(1)))
    assert chooser.choose(devices(YETI(1), YETI(3))).name == YETI(3)


def test_restarting_portaudio_never_loads_ffmpeg(microphone):
    program = (
        "from streamer.audio.devices import *\n"
        "restart_portaudio()\n"
        "assert input_devices()\n"
        "assert 'libavcodec' not in open('/proc/self/maps').read()"
    )
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | microphone.environment, check=True
    )
