import errno
import os
import subprocess

import pytest

import woc_ray
from tests.helpers import assert_every_index_once, draw


@pytest.fixture
def small_disk(tmp_path):
    """A real file system, whose size the test sets."""
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root on Linux")
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_full_disk_is_found_before_anything_is_sent(api, small_disk):
    with pytest.raises(woc_ray.InputError, match=os.strerror(errno.ENOSPC)):
        draw("disk/run")
    assert api.count == 0


def test_a_disk_that_fills_in_mid_run_loses_no_reply(api, small_disk):
    small_disk("5m")
    api.honours_n, api.delay = False, lambda call: 0.5
    api.reply = lambda call, seed: f"{os.urandom(1000).hex()}\nFinal answer: 7"
    ending = draw("disk/run", n=3000)
    (reason,) = ending.reasons
    assert os.strerror(errno.ENOSPC) in reason
    assert sorted(ending.run.samples.text) == sorted(text for call in api.calls for text in call.texts)

    small_disk("50m")
    api.delay = lambda call: 0
    assert draw("disk/run", n=3000).run.complete
    assert_every_index_once("disk/run", 3000)
    assert len(api.answered) == 3001
