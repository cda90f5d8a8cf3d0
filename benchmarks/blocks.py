"""The median time of one block through a stateful audio SavedModel and through its conversion, in milliseconds."""

from __future__ import annotations

import json
import statistics
import sys
import time

import numpy as np
import tensorflow as tf

from rewriter.runtime import Stream

if __name__ == "__main__":
    model, stream = tf.saved_model.load(sys.argv[1]), Stream(sys.argv[2])
    signature = model.signatures["serving_default"]
    [(name, spec)] = signature.structured_input_signature[1].items()
    shape, own, peer = [size or 1 for size in spec.shape], [], []
    for block in np.random.default_rng(0).normal(0, 0.1, (1000, *shape)).astype(np.float32):
        start = time.perf_counter()
        [got] = stream(block).values()
        middle = time.perf_counter()
        [expected] = (result.numpy() for result in signature(**{name: tf.constant(block)}).values())
        own.append(middle - start)
        peer.append(time.perf_counter() - middle)
        np.testing.assert_allclose(got, expected, atol=1e-5)
    print(json.dumps([1000 * statistics.median(times) for times in (own, peer)]))
