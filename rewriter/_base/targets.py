"""The runtimes that --target names. Each is one record of what it gets wrong, or lacks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

OPSETS = range(13, 29)  # onnxruntime loads no later one
DEFAULT_OPSET = 15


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
    early_reset: str = ""  # a GRU that resets its state before the product
    clips_gates: bool = False  # as onnxruntime does. ONNX's text leaves open whether c is clipped too
    runs_backwards: bool = True  # a node of that one direction
    needs_initial_states: bool = False  # also where they are zeros
    has_loops: bool = True
    has_scans: bool = True
    is_plain: bool = False  # it takes no recurrent op, branch or shape arithmetic either, and only static shapes
    opsets: range = OPSETS
    first_opset: int = DEFAULT_OPSET
    lacks: Collection[str] = ()  # ONNX ops
    counts_its_loops: bool = False  # a Loop that collects results must know the number of its steps
    packages: tuple[str, ...] = ()  # the runtimes in which the check runs too, if they are installed

    @property
    def is_written_out(self) -> bool:
        """Its file is made last, from the model that was verified, once the sizes are fixed."""
        return not self.has_loops


_UNPROMISED = "TensorRT's documents do not promise this activation in recurrent ops"
TARGETS = {
    "onnxruntime": Target("onnxruntime", clips_gates=True),
    "openvino": Target(
        "OpenVINO",
        peepholes="OpenVINO ignores peepholes",
        lengths="OpenVINO ignores sequence lengths unless --batch-size and --steps fix every size",
        takes_lengths_at_fixed_sizes=True,
        activations=("Sigmoid", "Tanh", "Relu"),
        has_scans=False,  # it computes some wrongly, and the same steps as a Loop correctly
        packages=("openvino",),
    ),
    "tensorrt": Target(
        "TensorRT",
        wrong_activations={
            "Softplus": "TensorRT makes a recurrent Softplus zero",
            "Affine": _UNPROMISED,
            "ThresholdedRelu": _UNPROMISED,
        },
        pads_gru_parameters=True,
        opsets=range(13, 25),
        lacks=("DFT",),
        counts_its_loops=True,
    ),
    "opencv": Target(
        "OpenCV",
        peepholes="OpenCV 4 computes peepholes wrongly",
        lengths="OpenCV ignores sequence lengths",
        activations=("Sigmoid", "Tanh"),
        has_loops=False,
        packages=("cv2",),
    ),
    "tract": Target(
        "tract",
        lengths="tract takes no sequence lengths",
        activations=("Sigmoid", "Tanh"),
        runs_backwards=False,
        needs_initial_states=True,  # or it aborts on a free batch size
        lacks=("Loop",),
        packages=("tract",),
    ),
    "mnn": Target(
        "MNN",
        peepholes="MNN ignores peepholes",
        lengths="MNN ignores sequence lengths",
        activations=("Sigmoid", "Tanh"),
        early_reset="MNN computes a GRU that resets before its product wrongly",
        runs_backwards=False,
        has_loops=False,
        packages=("MNN",),
    ),
    "plain": Target(
        "--target plain",
        clips_gates=True,
        has_loops=False,
        is_plain=True,
        first_opset=OPSETS[0],
        packages=("tract", "MNN"),
    ),
}
