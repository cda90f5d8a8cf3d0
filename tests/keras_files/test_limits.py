"""A small file cannot ask for much."""

import sys

import h5py
import numpy as np
import pytest
from keras_support import KERAS, assert_predicts, drawn, edit_config, layer_in, saved, small

import rewriter

pytestmark = pytest.mark.slow

BOTH = pytest.mark.parametrize(("generation", "suffix"), [(2, "h5"), (2, "keras"), (3, "h5"), (3, "keras")])


def declaring(shape, **settings):
    def change(config):
        for key in ("batch_input_shape", "batch_shape"):
            if key in (first := config["config"]["layers"][0]["config"]):
                first[key] = shape
        for each in (config, layer_in(config, "lstm")):
            each.pop("build_config", None)
        config["config"].pop("build_input_shape", None)
        layer_in(config, "lstm")["config"].update(settings)

    return change


@BOTH
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (declaring([None, 5, 3], units=14000), r"shape \[14000, 56000\]. The file holds 138 numbers"),
        (declaring([None, 5, 10**8]), "what it holds is the limit"),
        (declaring([10**8, 5, 3], stateful=True), "state to 3,051 MiB, and the limit is 256"),
        (declaring([None, 10**6, 3], unroll=True), "2,000,000 nodes, which is the limit"),
    ],
)
def test_a_size_is_checked_before_it_is_allocated(tmp_path, generation, suffix, change, message):
    source = edit_config(saved(small(KERAS[generation]), tmp_path / f"model.{suffix}"), change)
    with pytest.raises(rewriter.LoadError, match=message):
        rewriter.inspect(source)


@pytest.mark.parametrize("kind", ["empty", "compressed", "repeated"])
def test_weights_that_the_file_does_not_store_are_refused(tmp_path, kind):
    source = saved(small(KERAS[2]), tmp_path / "model.h5")
    with h5py.File(source, "r+") as file:
        group = file["model_weights/y"]
        if kind == "empty":
            group.create_dataset("w", (16 << 20,), "f4")
        elif kind == "compressed":
            group.create_dataset("w", data=np.zeros(16 << 20, "f4"), compression="gzip", chunks=(1 << 20,))
        else:
            group["w"] = np.ones(1 << 16, "f4")
        group.attrs["weight_names"] = np.array([b"w"] * (1000 if kind == "repeated" else 1))
    with pytest.raises(rewriter.LoadError, match="that it does not store"):
        rewriter.inspect(source)


def test_weights_may_be_stored_compressed(convert, tmp_path):
    model = small(KERAS[2])
    source, name = saved(model, tmp_path / "model.h5"), "model_weights/y/y/kernel:0"
    with h5py.File(source, "r+") as file:
        file.create_dataset(name, data=file.pop(name)[()], compression="gzip")
    assert_predicts(convert(source), model, {"x": drawn(2, 5, 3)})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
def test_what_no_check_foresees_ends_at_the_workers_limit(tmp_path):
    x = KERAS[2].Input((3,))
    source = saved(KERAS[2].Model(x, x + 1), tmp_path / "model.h5")

    def fill_memory(config):
        layer = config["config"]["layers"][1]
        layer["config"]["function"] = "ones"
        layer["inbound_nodes"] = [["_CONSTANT_VALUE", -1, [2**16, 2**16], {}]]

    with pytest.raises(rewriter.LoadError, match=r"more memory than the limit, which is .* MiB for loading"):
        rewriter.inspect(edit_config(source, fill_memory))
