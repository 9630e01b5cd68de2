"""Notes each outcome as it comes, so that a stage that is stopped keeps what it found.

It is a pytest plugin too.
"""

import json
import os
from pathlib import Path

import pytest
import torch

from tests.gpu import stand_ins


def note(name, outcome, detail=""):
    """A later note on a name replaces an earlier one."""
    if path := os.environ.get("INTERPOL_GPU_RECORD"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"name": name, "outcome": outcome, "detail": detail}) + "\n")


def read(path):
    # A stage may be stopped in the middle of a line.
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return list({entry["name"]: entry for entry in map(json.loads, lines)}.values())


_IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
_planned, _failed = set(), set()


def pytest_configure(config):
    if stand_ins.REHEARSING:
        stand_ins.start_rehearsal()


def pytest_collection_finish(session):
    for item in [] if _IS_WORKER else session.items:
        note(item.nodeid, "not reached")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node, ids):
    for name in sorted(set(ids) - _planned):
        note(name, "not reached")
    _planned.update(ids)


def pytest_collectreport(report):
    if report.failed:
        note(report.nodeid, "failed", report.longreprtext[-3000:])


def pytest_runtest_logreport(report):
    if report.failed:
        _failed.add(report.nodeid)
    if not _IS_WORKER and (report.when == "call" or not report.passed):
        note(report.nodeid, report.outcome, report.longreprtext[-3000:])


def pytest_runtest_logfinish(nodeid):
    """After a bad address every CUDA call fails. A worker then ends, and xdist starts another."""
    if _IS_WORKER and nodeid in _failed and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)
