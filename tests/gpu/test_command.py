"""`python -m tests.gpu` reports on a stage however it ends. CI also rehearses the whole of it."""

import json
import sys

import pytest
import torch

from tests.gpu import __main__ as command

NOTES = """
import json, os, time
with open(os.environ["INTERPOL_GPU_RECORD"], "w") as file:
    for name, outcome in ("a", "not reached"), ("b", "not reached"), ("a", "failed"):
        print(json.dumps({"name": name, "outcome": outcome}), file=file)
time.sleep(60)
"""


def test_it_goes_on_after_a_stage_fails_or_runs_out_of_time(monkeypatch, tmp_path, capsys):
    scripts = {"slow": NOTES, "broken": "raise KeyError('why')", "fine": ""}
    stages = [(name, 0, [sys.executable, "-c", script]) for name, script in scripts.items()]
    monkeypatch.setattr(command, "stages", lambda args: stages)
    monkeypatch.setattr(command, "REHEARSAL_SECONDS", 3)
    monkeypatch.setattr(sys, "argv", ["gpu", "--rehearse", "--report", str(tmp_path / "r.json")])
    with pytest.raises(SystemExit, match="True"):
        command.main()
    reports = json.loads((tmp_path / "r.json").read_text())["stages"]
    assert [report["status"] for report in reports.values()] == ["out of time", "failed", "passed"]
    table = " ".join(capsys.readouterr().out.split())
    assert "slow 0 1 0 1 out of time" in table
    assert "KeyError: 'why'" in table


@pytest.mark.parametrize("mode", [None, "sanitize", "wide"])
def test_each_mode_ends_within_nine_minutes(mode):
    args = type("Arguments", (), {name: name == mode for name in ("sanitize", "wide")})
    assert sum(seconds for _, seconds, _ in command.stages(args)) <= 510


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about a missing GPU")
def test_without_a_gpu_it_says_that_it_ran_nothing(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpu"])
    with pytest.raises(SystemExit, match=r"Nothing was run.*no CUDA device"):
        command.main()
