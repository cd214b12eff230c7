import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tests.support.daemon import Daemon
from tests.support.speech import speech, write_wav


def test_the_wheel_works_outside_the_checkout(cli, tmp_path):
    wheel = next(WheelBuilder(str(Path(__file__).parents[1])).build(directory=str(tmp_path)))
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    environment = {"PYTHONPATH": str(site)}
    where = [sys.executable, "-P", "-c", "import streamer.files as f; print(f.STARTER_POOL)"]
    assert str(site) in subprocess.check_output(where, env=os.environ | environment, text=True)

    table = cli("analyze", write_wav(tmp_path / "a.wav", speech(2)), environment=environment).stdout
    assert ",speech," in table
    assert (
        "ExecStart"
        in cli("service", "install", "--user", "--dry-run", environment=environment).stdout
    )
    demo = Daemon(tmp_path, command="demo", environment=environment)
    try:
        assert demo.until(lambda reading: reading["arousal"] is not None)["mode"] == "demo"
    finally:
        demo.stop()
