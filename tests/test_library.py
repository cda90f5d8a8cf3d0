"""The library as a guest in another program."""

import pytest

from support import FIXTURES, python

FROM_TWO_THREADS = """
import gc, logging, os, sys, warnings
from concurrent.futures import ThreadPoolExecutor
import rewriter

def settings():
    loggers = [logging.getLogger(name) for name in ("", "tensorflow", "tf2onnx", "absl")]
    return list(warnings.filters), [(each.level, list(each.handlers)) for each in loggers], gc.isenabled()

logging.getLogger("tensorflow").setLevel(logging.INFO)
before = settings()
with ThreadPoolExecutor(2) as pool:
    reports = list(pool.map(lambda k: rewriter.convert(sys.argv[1], f"{sys.argv[2]}/{k}.onnx"), range(6)))
assert settings() == before, (settings(), before)
print({report.verification.status for report in reports}, file=sys.stderr)
"""


@pytest.mark.slow
def test_warning_filters_and_loggers_are_left_as_they_were(tmp_path):
    assert python("-c", FROM_TWO_THREADS, FIXTURES / "stateful.pb", tmp_path).stderr == "{'passed'}\n"


WHAT_STAYS = """
import gc, sys
import rewriter
from rewriter._ir.value import Value

for source in sys.argv[2:]:
    rewriter.convert(source, sys.argv[1])
gc.collect()
print(sum(type(each) is Value for each in gc.get_objects()))
"""


@pytest.mark.slow
def test_a_converted_model_does_not_stay_in_memory(tmp_path):
    sources = FIXTURES / "classifier.pb", FIXTURES / "stateful.pb"
    assert python("-c", WHAT_STAYS, tmp_path / "out.onnx", *sources).stdout == "0\n"
