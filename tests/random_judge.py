"""How the random graphs are run and compared."""

import os

import numpy as np
from hypothesis import Phase, settings

from support import tf, v1

EXAMPLES = int(os.environ.get("REWRITER_EXAMPLES", "80"))
SHRINKING = settings(max_examples=EXAMPLES, phases=[Phase.generate, Phase.shrink], report_multiple_bugs=False)
UNOPTIMISED = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})


def accepted(made, names, feeds):
    """Each feed that TensorFlow takes, with its results."""
    with v1.Session(graph=made, config=UNOPTIMISED) as session:
        session.run([each.initializer for each in made.get_collection("variables")])
        for feed in feeds:
            try:
                results = [np.asarray(result) for result in session.run(names, feed)]
            except tf.errors.OpError:
                continue
            if all(np.isfinite(result).all() for result in results):
                yield feed, dict(zip(names, results))


def assert_same(got, expected, scale):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-6 * scale)
    else:
        np.testing.assert_array_equal(got, expected)
