"""Input past a stated limit, or cut short, is refused before it costs memory or time."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CAUSES = {
    "larger than the limit of 1 MiB": ["YAML size", "aliases of long text"],
    "more than 50,000 values": [
        "alias bomb in a chip",
        "alias bomb in a study",
        "alias bomb in a bench",
        "alias to itself",
    ],
    "more than 32 levels": ["nesting", "nesting by aliases", "nesting by dots"],
    "bank.inputs: .* 1024": ["bank"],
    "limit is 4,096 a core": ["rings"],
    "limit is 100$": ["chips"],
    "1,000,000,000 combinations, and the limit is 1,000$": ["sweep grid"],
    "400,000 runs, and the limit is 100,000": ["runs"],
    "limit of 10,000,000 values": ["lines", "one line", "wide .xlsx"],
    "limit is 200$": ["columns"],
    "limit of 100 MiB": ["lab .xlsx", "lab .npz", "lab .mat", "lab .mat 7.3"],
    "limit of 16 levels": ["nesting in .mat"],
    "limit of 1,073,741,824 bytes": ["data .npz", "IDX .gz"],
    "promises 4 values and it holds more": ["IDX .gz past its header"],
    "limit of 10,000 images": ["CIFAR .gz"],
    "cut short": ["cut IDX"],
    "not a complete .npz": ["cut .npz"],
    "cannot be read as a die file": ["cut twin"],
    "cannot be read as safetensors or a state_dict": ["cut state_dict", "cut safetensors"],
    "cannot be read as a runtime file": ["cut runtime"],
    "00001.safetensors: cannot be read": ["cut measurements"],
    "cannot be read as a study's result": ["cut result"],
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_oversized_and_cut_files_are_refused_under_caps_on_memory_and_time(tmp_path):
    command = [sys.executable, Path(__file__).with_name("oversized.py"), tmp_path]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}  # each would map memory
    done = subprocess.run(command, capture_output=True, text=True, env=one_thread)
    assert done.returncode == 0, done.stderr
    messages = {name: outcome["message"] for name, outcome in json.loads(done.stdout).items()}
    expected = {name: cause for cause, names in CAUSES.items() for name in names}
    assert messages.keys() == expected.keys()
    assert not {k: text for k, text in messages.items() if not re.match(f"InputError: .*{expected[k]}", text)}
