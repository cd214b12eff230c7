import pytest

from streamer.errors import UserError
from streamer.files import POOL_MARK, REPORT_MARK, STARTER_POOL, check_output
from tests.support.speech import speech, write_wav


def test_only_a_file_of_the_same_kind_may_be_replaced(tmp_path):
    check_output(tmp_path / "new" / "a.pool", POOL_MARK)
    check_output(STARTER_POOL, POOL_MARK)
    for path in (STARTER_POOL, write_wav(tmp_path / "a.wav", speech(1)), tmp_path):
        with pytest.raises(UserError, match=path.name):
            check_output(path, REPORT_MARK)


def test_a_forgotten_pool_name_costs_no_recording(cli, tmp_path):
    first, second = (write_wav(tmp_path / name, speech(1)) for name in ("a.wav", "b.wav"))
    assert "a.wav" in cli("learn", "-o", first, second, fails=True).stderr
    assert first.read_bytes() == second.read_bytes()
