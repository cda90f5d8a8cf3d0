"""Models that stream one step at a time in onnxruntime-web and in ncnn, against onnxruntime.

python .ci/one_step.py FOLDER, where `make elsewhere` has installed onnxruntime-web, ncnn and pnnx.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import rewriter
from rewriter.runtime import Stream

ROOT, STEPS = Path(__file__).resolve().parent.parent, 12
MODELS = {
    "classifier.pb": "two folded layers",
    "stateful.pb": "a state in variables",
    "update_gate_rnn.pb": "a state that is the output too",
    "original_lstm.pb": "a rolled layer",
    "causal.onnx": "convolutions",
}
DRIVER = """
import { readFileSync as read } from "node:fs";
import { Tensor } from "onnxruntime-web";
import { openStream } from "./stream.mjs";
const step = await openStream(read("model.onnx"), JSON.parse(read("model.json")));
const { input, output, dims, chunks } = JSON.parse(read(0)), results = [];
for (const chunk of chunks) {
  results.push([...(await step({ [input]: new Tensor("float32", chunk, dims) }))[output].data]);
}
console.log(JSON.stringify(results));
"""


def write_convolutions(path, random):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 15]>
        main (float[n, t, 3] x) => (float[n, 4, t] y) {
        a = Transpose <perm = [0, 2, 1]> (x)  b = Conv <pads = [2, 0]> (a, first)  c = Tanh(b)
        y = Conv <pads = [4, 0], dilations = [2]> (c, second) }""")
    for name, shape in (("first", (5, 3, 3)), ("second", (4, 5, 3))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=shape).astype("f4"), name))
    onnx.save(model, path)


def in_node(folder, report, chunks):
    shutil.copy(ROOT / "docs/examples/stream.mjs", folder)
    given = {"input": report.inputs[0].name, "output": report.outputs[0].name, "dims": chunks[0].shape}
    given["chunks"] = [chunk.ravel().tolist() for chunk in chunks]
    command = ["node", "--input-type=module", "--eval", DRIVER]
    return json.loads(subprocess.check_output(command, input=json.dumps(given), cwd=folder, text=True))


def in_ncnn(folder, report, chunks):
    import ncnn

    subprocess.run([folder / "pnnx/pnnx", "model.onnx", "fp16=0"], cwd=folder, check=True, capture_output=True)
    net, session = ncnn.Net(), onnxruntime.InferenceSession(report.target)
    net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    net.load_param(str(folder / "model.ncnn.param"))
    net.load_model(str(folder / "model.ncnn.bin"))
    stream, results = Stream(report.target), []
    stream(chunks[0])  # for the shapes of the state, which starts from zero in these models
    state = {name: np.zeros_like(x) for name, x in stream.save().items()}
    script = (folder / "model_ncnn.py").read_text()  # it shows where pnnx has dropped the batch axis
    for chunk in chunks:
        feed, extractor = state | {report.inputs[0].name: chunk}, net.create_extractor()
        for place, info in enumerate(session.get_inputs()):
            x = feed[info.name][0] if f"in{place}.numpy(), batch_index=0" in script else feed[info.name]
            extractor.input(f"in{place}", ncnn.Mat(np.ascontiguousarray(x)).clone())
        got = {
            info.name: np.array(extractor.extract(f"out{place}")[1]).reshape(info.shape)
            for place, info in enumerate(session.get_outputs())
        }
        state = {pair.input: got[pair.output] for pair in report.states}
        results.append(got[report.outputs[0].name].ravel())
    return results


def main(folder):
    sys.path.append(str(folder))
    random = np.random.default_rng(0)
    write_convolutions(folder / "causal.onnx", random)
    for name, what in MODELS.items():
        source = (folder if name.endswith(".onnx") else ROOT / "fixtures") / name
        for run, target in ((in_node, "onnxruntime"), (in_ncnn, "plain")):
            flags = {"stream": True, "steps": 1, "batch_size": 1, "runtime": target, "sidecar": folder / "model.json"}
            report = rewriter.convert(source, folder / "model.onnx", **flags)
            chunks, stream = random.normal(size=(STEPS, *report.inputs[0].shape)).astype("f4"), Stream(report.target)
            expected = [stream(chunk)[report.outputs[0].name].ravel() for chunk in chunks]
            np.testing.assert_allclose(run(folder, report, chunks), expected, rtol=1e-4, atol=2e-5)
            print(f"{run.__name__}: {what}, {STEPS} steps agree")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
