"""The simulator's options, and stopping it."""

import _thread
import os
import signal
import sys
import threading
from pathlib import Path

import pytest

import fairshard


def test_common_lines_come_before_the_policy(tmp_path: Path) -> None:
    (tmp_path / "jobs.csv").write_text("submit,duration,tenant,gpus\n0,100,a,8\n")
    (tmp_path / "common").write_text(
        '{"op":"simulate","maintenance":[{"start_seconds":50,"duration_seconds":10}]}\n'
        '{"op":"set_jobs","checkpoint_seconds":1}\n'
    )
    (tmp_path / "policy").write_text('{"op":"set_jobs","checkpoint_seconds":20}\n')
    run = fairshard.simulate(
        tmp_path / "jobs.csv",
        cluster={"gpus": 8},
        common=tmp_path / "common",
        policy=tmp_path / "policy",
    )
    assert [(job["interruptions"], job["end_seconds"]) for job in run.jobs] == [(1, 120)]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a named pipe")
def test_ctrl_c_stops_a_run_that_would_not_end(tmp_path: Path) -> None:
    os.mkfifo(pipe := tmp_path / "jobs.csv")
    has_returned = threading.Event()
    # A process that a shell starts in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt_once_it_reads() -> None:
        with pipe.open("w"):
            _thread.interrupt_main()
            has_returned.wait(timeout=120)

    writer = threading.Thread(target=interrupt_once_it_reads)
    writer.start()
    with pytest.raises(KeyboardInterrupt):
        fairshard.simulate(pipe, cluster={"gpus": 8})
    assert writer.is_alive(), "it returned only at the end of its input"
    has_returned.set()
    writer.join()
