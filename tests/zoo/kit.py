"""Building models in whichever Keras is given. The old writers run this, so it keeps to Python 3.6."""

import numpy as np

ROWS, STEPS, WIDTH = 3, 6, 4
# Unpadded, padded at the start, and padded at the end with a hole. The two differ in where.
WORDS = np.array([[3, 1, 4, 1, 5, 2], [0, 0, 6, 5, 3, 5], [2, 0, 7, 1, 0, 0]], "int32")
OTHER_WORDS = np.array([[2, 7, 1, 0, 0, 0], [0, 4, 1, 4, 2, 0], [1, 6, 1, 7, 3, 0]], "int32")
_NUMBERS = np.random.RandomState(0).randint(-32, 33, 8192).astype("float32") / 32  # they repeat, and so compress


def numbers(shape, seed):
    return _NUMBERS[53 * seed :][: int(np.prod(shape))].reshape(shape)


DATA = {
    "steps": 3 * numbers((ROWS, STEPS, WIDTH), 100),
    "other steps": 3 * numbers((ROWS, STEPS, WIDTH), 102),
    "padded steps": 3 * numbers((ROWS, STEPS, WIDTH), 100) * (WORDS > 0)[..., None].astype("float32"),
    "words": WORDS,
    "other words": OTHER_WORDS,
    "letters": WORDS[..., None] * (OTHER_WORDS[:, None, :4] > 0).astype("int32"),
    "vector": numbers((ROWS, WIDTH), 104),
    "image": 3 * numbers((1, 4, 5, 3), 105),
    "colours": numbers((1, 4, 4, 3), 106) / 2 + 0.5,
    "volume": 3 * numbers((1, 3, 4, 4, 2), 107),
    "frames": 3 * numbers((1, 3, 4, 4, 2), 107),
    "padded frames": numbers((2, 3, 3, 3, 1), 110) * np.float32([[0, 1, 1], [1, 0, 1]]).reshape((2, 3, 1, 1, 1)),
    "volumes": numbers((1, 2, 3, 3, 3, 1), 112),
    "scores": 3 * numbers((ROWS, STEPS), 113),
    "sound": numbers((1, 64), 114),
    "channel of sound": numbers((1, 32, 1), 114),
    "text": np.array([["The cat, sat"], ["a dog"], ["the  CAT the"]], object),
    "tokens": np.array([["cat", "", "dog"], ["the", "cat", ""]], object),
}


class Spec:
    """A layer that is yet to be made. Its text names a case."""

    def __init__(self, kind, *arguments, **settings):
        self.kind, self.arguments, self.settings = kind, arguments, settings

    def but(self, **settings):
        return Spec(self.kind, *self.arguments, **dict(self.settings, **settings))

    def __repr__(self):
        parts = [repr(each) for each in self.arguments] + [f"{key}={self.settings[key]!r}" for key in self.settings]
        return "{}({})".format(self.kind, ", ".join(parts))


class Kit:
    """It keeps the layers and the inputs of one model, in the order in which they were made."""

    def __init__(self, keras):
        self.keras, self.is_keras_3 = keras, hasattr(keras, "ops")
        self.layers, self.inputs, self.feed = [], [], []
        self.stand_in = None  # a model that takes the weights, and computes in the place of one that needs a GPU

    def make(self, spec):
        if isinstance(spec, list):
            return [self.make(each) for each in spec]
        if not isinstance(spec, Spec):
            return spec
        if spec.kind == "Sequential":
            return self.keras.models.Sequential(self.make(list(spec.arguments)))
        home = self.keras.layers
        if spec.kind.startswith("CuDNN") and not hasattr(home, spec.kind) and not self.is_keras_3:
            home = __import__("tensorflow").compat.v1.keras.layers
        if not hasattr(home, spec.kind) and hasattr(home, "experimental"):
            home = (
                home.experimental.preprocessing
                if hasattr(home.experimental.preprocessing, spec.kind)
                else home.experimental
            )
        settings = {key: self.make(value) for key, value in spec.settings.items()}
        self.layers.append(getattr(home, spec.kind)(*self.make(list(spec.arguments)), **settings))
        return self.layers[-1]

    def chain(self, x, *specs):
        for spec in specs:
            x = self.make(spec)(x)
        return x

    def input(self, data, fixes_rows=False):
        array = DATA[data] if isinstance(data, str) else data
        self.feed.append(array)
        self.inputs.append(self.keras.layers.Input(batch_shape=_shape(array, fixes_rows), dtype=_type(array)))
        return self.inputs[-1]

    def model(self, outputs):
        return self.keras.models.Model(_one_or_all(self.inputs), _one_or_all(outputs))

    def inner_model(self, shape, *specs, dtype="float32"):
        x = self.keras.layers.Input(shape, dtype=dtype)
        return self.keras.models.Model(x, self.chain(x, *specs))

    def sequential(self, data, *specs, fixes_rows=False):
        self.feed.append(DATA[data])
        return self.inner_sequential(_shape(DATA[data], fixes_rows), *specs, dtype=_type(DATA[data]))

    def inner_sequential(self, batch_shape, *specs, dtype="float32"):
        """With its input given as each generation's manual shows it."""
        if self.is_keras_3:
            layers = [self.keras.Input(batch_shape=batch_shape, dtype=dtype), *self.make(list(specs))]
        else:
            layers = self.make([specs[0].but(batch_input_shape=batch_shape), *specs[1:]])
        return self.keras.models.Sequential(layers)

    def fill_weights(self):
        """Each gets the same numbers in every version, so that results can be compared between versions."""
        values = {}
        for weight in (weight for layer in self.layers for weight in layer.weights):
            if id(weight) not in values and "float" in str(weight.dtype):
                shape = self.shape_of(weight)
                value = numbers(shape, len(values) % 90) * (0.5 if len(shape) > 1 else 1)
                values[id(weight)] = weight, abs(value) + 0.25 if "variance" in str(weight.name) else value
        if self.is_keras_3:
            for weight, value in values.values():
                weight.assign(value)
        else:
            self.keras.backend.batch_set_value(list(values.values()))
        for layer in self.layers:
            if type(layer).__name__ == "Normalization" and layer.weights and hasattr(layer, "finalize_state"):
                layer.finalize_state()  # as adapt() ends

    def shape_of(self, tensor):
        if self.is_keras_3:
            return tuple(tensor.shape)
        return getattr(tensor, "_keras_shape", None) or self.keras.backend.int_shape(tensor)


def _shape(array, fixes_rows):
    return (len(array) if fixes_rows else None, *array.shape[1:])


def _type(array):
    return "string" if array.dtype == object else array.dtype.name


def _one_or_all(tensors):
    return tensors[0] if isinstance(tensors, list) and len(tensors) == 1 else tensors
