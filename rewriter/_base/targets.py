"""The runtimes that --target names. Each is one record of what it gets wrong, or lacks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    """A text says why a cell with that trait must stay as ordinary ops. An empty one means that it need not."""

    name: str
    peepholes: str = ""
    lengths: str = ""  # of the rows of a sequence
    takes_lengths_at_fixed_sizes: bool = False
    activations: Collection[str] | None = None  # all that its recurrent ops take, if not all of ONNX's
    wrong_activations: Mapping[str, str] = field(default_factory=dict)
    pads_gru_parameters: bool = False  # it hands out alphas and betas by position, whether or not they are taken
    has_loops: bool = True
    has_scans: bool = True


_UNPROMISED = "TensorRT's documents do not promise this activation in recurrent ops"
TARGETS = {
    "onnxruntime": Target("onnxruntime"),
    "openvino": Target(
        "OpenVINO",
        peepholes="OpenVINO ignores peepholes",
        lengths="OpenVINO ignores sequence lengths unless --batch-size and --steps fix every size",
        takes_lengths_at_fixed_sizes=True,
        activations=("Sigmoid", "Tanh", "Relu"),
        has_scans=False,  # it computes some wrongly, and the same steps as a Loop correctly
    ),
    "tensorrt": Target(
        "TensorRT",
        wrong_activations={
            "Softplus": "TensorRT makes a recurrent Softplus zero",
            "Affine": _UNPROMISED,
            "ThresholdedRelu": _UNPROMISED,
        },
        pads_gru_parameters=True,
    ),
    "opencv": Target(
        "OpenCV",
        peepholes="OpenCV 4 computes peepholes wrongly",
        lengths="OpenCV ignores sequence lengths",
        activations=("Sigmoid", "Tanh"),
        has_loops=False,
    ),
}
