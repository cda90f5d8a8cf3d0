import os

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as in the workers, and before TensorFlow is imported

from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, settings

import rewriter
from rewriter._app.cli.main import run as run_command
from rewriter._base import garbage
from rewriter._front.source import Source
from support import save

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    garbage.settle()


@pytest.fixture
def convert(tmp_path):
    """Convert a graph or a file. Unless a test says otherwise, verification must pass."""

    def run(model, status="passed", **options):
        source = model if hasattr(model, "exists") else save(model, tmp_path / "model.pb")
        report = rewriter.convert(source, tmp_path / "model.onnx", **options)
        assert report.verification.status == status, report.verification.reason
        return report

    return run


@pytest.fixture(autouse=True)
def in_a_worker(request, monkeypatch):
    """As for a user. This process has imported TensorFlow, which would else be used in the worker's place."""
    if not request.node.get_closest_marker("in_this_process"):
        monkeypatch.setattr(Source, "tensorflow_worker", lambda source: source._worker)


@pytest.fixture
def cli(capsys, monkeypatch):
    monkeypatch.setenv("REWRITER_DEBUG", "1")

    def run(*arguments):
        capsys.readouterr()
        status = run_command([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
