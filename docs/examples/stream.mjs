// Streams a model from `rewriter --stream --sidecar` in onnxruntime-web.
import { InferenceSession, Tensor } from "onnxruntime-web";

const ARRAYS = { float32: Float32Array, float64: Float64Array, int32: Int32Array, int64: BigInt64Array, bool: Uint8Array };

function initial({ dtype, shape, initial }) {
  const dims = shape.map((size) => size ?? 1);
  const bytes = initial && Uint8Array.from(atob(initial), (char) => char.charCodeAt(0));
  return new Tensor(dtype, new ARRAYS[dtype](bytes ? bytes.buffer : dims.reduce((a, b) => a * b, 1)), dims);
}

// Gives a function that takes one chunk of one row. Of each output, drop the first `delay` frames.
export async function openStream(model, { states }) {
  const session = await InferenceSession.create(model);
  let state = Object.fromEntries(states.map((pair) => [pair.input, initial(pair)]));
  return async (chunk) => {
    const results = await session.run({ ...state, ...chunk });
    state = Object.fromEntries(states.map((pair) => [pair.input, results[pair.output]]));
    return results;
  };
}
