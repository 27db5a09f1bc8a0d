"""Source that goes along with a pickled function."""

import pickle
import subprocess
import sys

import pytest

from tapec.frontend.source import definition_of

pytest.importorskip("cloudpickle")

SCRIPT = """
import sys, cloudpickle
from tapec.frontend.pickled_source import Sources

class Model:
    def loss(self, x):
        return x * 12345

model = Model()
sys.stdout.buffer.write(cloudpickle.dumps((Sources(model.loss), model)))
"""


def test_the_text_outlives_the_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    sent = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout
    script.unlink()
    _, model = pickle.loads(sent)
    assert definition_of(model.loss.__code__, model.loss.__globals__).lineno == 6
