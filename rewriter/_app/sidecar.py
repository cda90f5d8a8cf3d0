"""The state pairs and a stream's timing as a JSON file, for runtimes that cannot read a model's metadata."""

from __future__ import annotations

import json
from dataclasses import asdict

from rewriter._base.metadata import encode_pairs
from rewriter._ir.sizes import fixed_part
from rewriter._verify.candidate import Candidate

VERSION = 1


def sidecar(model: Candidate) -> bytes:
    states = json.loads(encode_pairs(model.pairs))
    for state in states:
        info = model.inputs[state["input"]]
        state |= {"dtype": info.dtype, "shape": list(fixed_part(info.shape or ()))}
    described = {"version": VERSION, "states": states, "stream": model.stored_timing and asdict(model.stored_timing)}
    return (json.dumps(described, indent=2) + "\n").encode()
