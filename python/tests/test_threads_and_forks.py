"""Threads, and children that are forked while they run."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fairshard import Allocator, Resources, StorageError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def succeeds_in_a_child(work: Callable[[], object]) -> bool:
    child = os.fork()
    if child == 0:
        # This only turns a hang into a failure.
        signal.alarm(20)
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_a_child_does_not_hang_on_a_lock_that_another_thread_had() -> None:
    stop = threading.Event()

    def make_names() -> None:
        text = ";".join(f"{'n' * 900}{number}:1" for number in range(1000))
        while not stop.is_set():
            Resources(text)

    with ThreadPoolExecutor() as threads:
        threads.submit(make_names)
        try:
            assert all(succeeds_in_a_child(lambda: Resources("cpus:1")) for _ in range(100))
        finally:
            stop.set()


def test_a_child_goes_on_with_an_allocator_that_had_threads() -> None:
    cluster = Allocator(shards=2)
    cluster.add_framework("f")
    for number in range(20_000):
        cluster.add_agent(f"n{number}", "cpus:1")
    cluster.allocate()
    cluster.decline_all(refuse=0)
    assert succeeds_in_a_child(lambda: len(cluster.allocate().offers) == 20_000)
    assert not cluster.offers("f")


def test_a_child_neither_writes_nor_unlocks_its_parents_directory(tmp_path: Path) -> None:
    cluster = Allocator(state=tmp_path)

    def is_refused() -> bool:
        with pytest.raises(StorageError, match="belongs to the process"):
            cluster.add_framework("f")
        cluster.close()
        return True

    assert succeeds_in_a_child(is_refused)
    with pytest.raises(StorageError, match="in use"):
        Allocator(state=tmp_path)
    cluster.add_framework("f")


def test_threads_that_share_a_state_directory_lose_no_call(tmp_path: Path) -> None:
    with Allocator(state=tmp_path) as cluster, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: cluster.add_agent(f"n{number}", "cpus:1"), range(400)))
    assert len(Allocator(state=tmp_path).agents()) == 400


def test_a_child_that_outlives_its_parent_does_not_keep_the_directory(tmp_path: Path) -> None:
    (lives, end_of_life), (has_started, start) = os.pipe(), os.pipe()

    def die_with_a_child() -> bool:
        with Allocator(state=tmp_path):
            if os.fork() == 0:
                os.close(end_of_life)
                os.write(start, b".")
                os.read(lives, 1)
            os._exit(0)

    assert succeeds_in_a_child(die_with_a_child) and os.read(has_started, 1)
    Allocator(state=tmp_path).close()
    os.close(end_of_life)
