"""Turns recurrent TensorFlow graphs into clean ONNX. docs/library.md describes these names."""

from rewriter._app.api import convert, inspect, verify
from rewriter._base.errors import ConversionError, LoadError, MismatchError, RewriterError, UsageError
from rewriter._base.report import Inspection, Report, Verification
from rewriter._base.version import VERSION as _VERSION

__version__ = _VERSION
__all__ = [
    "ConversionError",
    "Inspection",
    "LoadError",
    "MismatchError",
    "Report",
    "RewriterError",
    "UsageError",
    "Verification",
    "convert",
    "inspect",
    "verify",
]
