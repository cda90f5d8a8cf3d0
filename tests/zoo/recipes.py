"""The zoo's models, by name. A recipe takes a `Kit`, and raises an error where the writer lacks what it needs."""

import functools
import itertools
import random
import re

from zoo import layers
from zoo.kit import ROWS, STEPS, WIDTH, numbers
from zoo.kit import Spec as L

EMBEDDING = L("Embedding", 8, WIDTH, mask_zero=True)
WITNESS = L("SimpleRNN", 2)  # its result shows which mask reached it
SEQUENCES = {"return_sequences": True}


def as_steps(kit, x):
    """The layers that make a sequence of any result."""
    return {2: [L("RepeatVector", STEPS)], 3: []}.get(len(kit.shape_of(x)), [L("TimeDistributed", L("Flatten"))])


def with_witness(kit, x):
    return kit.model([x, kit.chain(x, *as_steps(kit, x), WITNESS)])


def masked(kit, words="words"):
    return kit.chain(kit.input(words), EMBEDDING)


def alone(data, spec, kit):
    return kit.model(kit.chain(kit.input(data), spec))


def behind_a_mask(spec, kit):
    return with_witness(kit, kit.chain(masked(kit), spec))


def in_a_masked_sequential(spec, kit):
    model = kit.sequential("words", EMBEDDING, spec)
    for layer in kit.make([*as_steps(kit, model.outputs[0]), WITNESS]):
        model.add(layer)
    return model


def activations(kit):
    """All that the writer has, in one model."""
    x, results = kit.input("steps"), []
    for name in layers.ACTIVATIONS:
        try:
            results.append(kit.chain(x, L("Activation", name)))
        except (ValueError, TypeError):
            continue
    return kit.model(results)


def joined(spec, masks, call, kit):
    """`masks` says of each operand whether it has one."""
    words, steps = ("words", "other words"), ("steps", "other steps")
    operands = [masked(kit, words[k]) if has_mask else kit.input(steps[k]) for k, has_mask in enumerate(masks)]
    layer = kit.make(spec)
    result = layer(*operands, **call) if spec in layers.ATTENTIONS else layer(operands, **call)
    if isinstance(result, (list, tuple)):
        return kit.model(list(result))
    return with_witness(kit, result) if any(masks) else kit.model(result)


def self_attention(spec, in_a_block, kit):
    x = kit.chain(masked(kit), L("GRU", WIDTH, **SEQUENCES))
    y = kit.make(spec)(x, x) if spec in layers.ATTENTIONS else kit.make(spec)([x, x])
    if in_a_block:
        y = kit.chain([x, y], L("Add"), L("LayerNormalization"))
    return kit.model([y, kit.chain(y, L("GlobalAveragePooling1D"))])


def attention_pooling(normaliser, kit):
    x = kit.chain(masked(kit), L("GRU", 2, **SEQUENCES))
    return kit.model(kit.chain([kit.chain(x, L("Dense", 1), normaliser), x], L("Dot", axes=1)))


def masked_scores(kit):
    return kit.model(kit.make(L("Softmax"))(kit.input("scores"), mask=kit.input(numbers((ROWS, STEPS), 130) > -0.5)))


def computed(expression, has_mask, kit):
    names = {"ops": getattr(kit.keras, "ops", None)}
    for name, which in (("x", ""), ("y", "other ")):
        if re.search(rf"\b{name}\b", expression):
            names[name] = masked(kit, which + "words") if has_mask else kit.input(which + "steps")
    if expression.startswith("tf.") and not kit.is_keras_3:
        names["tf"] = __import__("tensorflow")
    result = eval(expression, names)
    return with_witness(kit, result) if has_mask else kit.model(result)


def recurrent(spec, has_mask, widths, kit):
    """`widths` are those of the given states."""
    inner = spec.arguments[0] if spec.kind == "Bidirectional" else spec
    fixes_rows = inner.settings.get("stateful", False)
    x = kit.input("padded steps", fixes_rows)
    x = kit.chain(x, L("Masking")) if has_mask else x
    states = [kit.input(numbers((ROWS, width), 120 + k), fixes_rows) for k, width in enumerate(widths)]
    return kit.model(kit.make(spec)(x, initial_state=states) if states else kit.make(spec)(x))


_CELLS = {
    L("SimpleRNN", 2): [2],
    L("GRU", 2): [2],
    L("LSTM", 2): [2, 2],
    L("RNN", L("LSTMCell", 2)): [2, 2],
    L("RNN", [L("GRUCell", 2), L("SimpleRNNCell", 2)]): [2, 2],
    L("RNN", [L("LSTMCell", 2), L("LSTMCell", 2)]): [2, 2, 2, 2],
}
_OF_A_CELL = [
    {"use_bias": False}, {"activation": "relu"}, {"dropout": 0.5, "recurrent_dropout": 0.5}, {"implementation": 0},
    {"implementation": 1}, {"implementation": 2}, {"recurrent_activation": "hard_sigmoid"},
    {"recurrent_activation": "sigmoid"}, {"reset_after": True}, {"reset_after": False}, {"unit_forget_bias": False},
    {"reset_after": True, "use_bias": False}, {"time_major": True},
]  # fmt: skip
_OF_A_LAYER = ("return_sequences", "return_state", "go_backwards", "unroll", "stateful")


def _recurrent_cases():
    """Each as a spec, whether it has a mask, and the widths of its given states."""
    for cell in list(_CELLS)[:3]:
        yield from ((cell.but(**setting), False, []) for setting in _OF_A_CELL)
    for cell, widths in _CELLS.items():
        yield cell.but(return_state=True), False, widths
        for unroll, given in itertools.product((False, True), ([], widths)):
            yield cell.but(unroll=unroll, **SEQUENCES), True, given
        yield cell.but(stateful=True, **SEQUENCES), True, []
    for unroll, sequences in itertools.product((False, True), repeat=2):
        yield L("LSTM", 2, zero_output_for_mask=True, unroll=unroll, return_sequences=sequences), True, []
        yield L("Bidirectional", L("GRU", 2, unroll=unroll, return_sequences=sequences)), True, [2, 2]
    for mode in ("sum", "mul", "ave", None):
        yield L("Bidirectional", L("GRU", 2, **SEQUENCES), merge_mode=mode), True, []
    yield (
        L("Bidirectional", L("GRU", 2, **SEQUENCES), backward_layer=L("LSTM", 3, go_backwards=True, **SEQUENCES)),
        True,
        [],
    )
    yield L("RNN", [L("GRUCell", 3), L("LSTMCell", 2)], return_state=True, **SEQUENCES), False, []
    draw = random.Random(0)
    for _ in range(40):
        cell, widths = draw.choice(list(_CELLS.items()))
        spec = cell.but(**{key: True for key in _OF_A_LAYER if draw.random() < 0.4})
        if draw.random() < 0.4:
            spec, widths = L("Bidirectional", spec), widths * 2
        yield spec, draw.random() < 0.7, widths if draw.random() < 0.4 else []


def nested(is_sequential, specs, kit):
    make = kit.inner_sequential if is_sequential else kit.inner_model
    shape = (None, STEPS, WIDTH) if is_sequential else (STEPS, WIDTH)
    return with_witness(kit, make(shape, *specs)(masked(kit)))


def mask_from_inside(is_sequential, specs, kit):
    make = kit.inner_sequential if is_sequential else kit.inner_model
    shape = (None, STEPS) if is_sequential else (STEPS,)
    return with_witness(kit, make(shape, EMBEDDING, *specs, dtype="int32")(kit.input("words")))


def nested_in_a_sequential(is_sequential, specs, kit):
    model = kit.sequential("words", EMBEDDING)
    shape = (STEPS, WIDTH)
    model.add(kit.inner_sequential((None, *shape), *specs) if is_sequential else kit.inner_model(shape, *specs))
    model.add(kit.make(WITNESS))
    return model


def letters(inner, how, fixes_rows, kit):
    """Each word is read from its padded letters."""
    x = kit.input("letters", fixes_rows)
    if how == "as one model":
        x = kit.chain(x, L("TimeDistributed", kit.inner_model((4,), EMBEDDING, inner, dtype="int32")))
    else:
        x = kit.chain(
            x, L("TimeDistributed", EMBEDDING) if how == "wrapped" else EMBEDDING, L("TimeDistributed", inner)
        )
    return with_witness(kit, x)


def frozen(wrapper, outside, inside, kit):
    """Which weights are trainable decides their order in the file."""
    specs = [L("Dense", WIDTH, activation="tanh"), L("BatchNormalization"), L("Dense", WIDTH)]
    if wrapper == "Bidirectional":
        outer = kit.make(L(wrapper, L("GRU", 2)))
        first = outer.forward_layer
    else:
        outer = kit.inner_model((WIDTH,) if wrapper == "TimeDistributed" else (STEPS, WIDTH), *specs)
        first = kit.layers[0]
        outer = kit.make(L(wrapper, outer)) if wrapper == "TimeDistributed" else outer
    first.trainable = not inside
    result = outer(kit.input("steps"))
    if outside:
        outer.trainable = False
    return kit.model(result)


def shared(is_model, kit):
    spec = L("LSTM", 2, **SEQUENCES)
    both = kit.inner_model((STEPS, WIDTH), spec, L("Dense", 2)) if is_model else kit.make(spec)
    embedding = kit.make(EMBEDDING)
    return with_witness(
        kit, kit.chain([both(embedding(kit.input(name))) for name in ("words", "other words")], L("Add"))
    )


def shared_by_towers(is_sequential, kit):
    """One layer in two inner models."""
    first, towers = kit.make(L("Dense", 3)), []
    for _ in range(2):
        if is_sequential:
            towers.append(
                kit.keras.models.Sequential([kit.keras.layers.InputLayer((STEPS, WIDTH)), first, kit.make(WITNESS)])
            )
        else:
            x = kit.keras.layers.Input((STEPS, WIDTH))
            towers.append(kit.keras.models.Model(x, kit.chain(first(x), WITNESS)))
    return kit.model([tower(kit.input(name)) for tower, name in zip(towers, ("steps", "other steps"))])


def translator(cell, kit):
    _, *states = kit.chain(masked(kit, "other words"), cell.but(return_state=True))
    steps = kit.make(cell.but(**SEQUENCES))(masked(kit), initial_state=states)
    return kit.model(kit.chain(steps, L("Dense", 2, activation="softmax")))


def for_cudnn(kind, is_bidirectional, kit):
    """The writer's own conversion of these weights, for its plain layer, tells what they mean."""
    plain = L(kind, 3, recurrent_activation="sigmoid", **SEQUENCES, **({"reset_after": True} if kind == "GRU" else {}))
    specs = [
        L("Bidirectional", each) if is_bidirectional else each for each in (plain, L("CuDNN" + kind, 3, **SEQUENCES))
    ]
    kit.stand_in = kit.inner_model((STEPS, WIDTH), specs[0])
    return alone("steps", specs[1], kit)


def called_for_training(kit):
    return kit.model(kit.make(L("BatchNormalization"))(kit.input("steps"), training=True))


def merged_sequentials(kit):
    branches = [kit.sequential(words, EMBEDDING, L("GRU", 2)) for words in ("words", "other words")]
    return kit.keras.models.Sequential(kit.make([L("Merge", branches, mode="concat"), L("Dense", 2)]))


def without_an_input(kit):
    model = kit.keras.models.Sequential(kit.make([EMBEDDING, L("GRU", 2, **SEQUENCES), WITNESS]))
    kit.input("words")
    model.compile("sgd", "mse")
    model.train_on_batch(kit.feed[0][:2], numbers((2, 2), 0))
    return model


def masked_frames(spec, kit):
    return kit.model(kit.chain(kit.input("padded frames"), L("Masking"), spec))


def with_a_mask_given(spec, kit):
    return with_witness(kit, kit.make(spec)(kit.input("steps"), mask=kit.input(numbers((ROWS, STEPS), 130) > -0.5)))


_IN_RANDOM_MODELS = [
    *(L(kind, WIDTH, **SEQUENCES) for kind in ("SimpleRNN", "GRU", "LSTM")),
    L("LSTM", WIDTH, go_backwards=True, **SEQUENCES),
    L("Bidirectional", L("LSTM", 2, **SEQUENCES)),
    L("Bidirectional", L("GRU", WIDTH, **SEQUENCES), merge_mode="sum"),
    L("TimeDistributed", L("Dense", WIDTH)),
    L("Dense", WIDTH, activation="tanh"),
    L("Conv1D", WIDTH, 3, padding="same"),
    *(L(kind) for kind in ("BatchNormalization", "LayerNormalization", "ReLU", "LeakyReLU")),
    L("Activation", "hard_sigmoid"),
    L("Dropout", 0.5),
    L("SpatialDropout1D", 0.5),
]
_HEADS = [WITNESS, L("Bidirectional", L("GRU", 2)), L("GlobalAveragePooling1D"), L("GlobalMaxPooling1D"), L("Dense", 2)]


def at_random(seed, kit):
    draw = random.Random(seed)
    data, start = draw.choice([("words", EMBEDDING), ("padded steps", L("Masking")), ("steps", L("Dense", WIDTH))])
    body, head = [draw.choice(_IN_RANDOM_MODELS) for _ in range(draw.randint(2, 4))], draw.choice(_HEADS)
    if seed % 2:
        return kit.sequential(data, start, *body, head)
    tensors = [kit.chain(kit.input(data), start), masked(kit, "other words")]
    for spec in body:
        x = (kit.inner_model((STEPS, WIDTH), spec) if draw.random() < 0.25 else kit.make(spec))(tensors[-1])
        if len(tensors) == 2 or draw.random() < 0.4:
            other = tensors[0] if len(tensors) == 2 else draw.choice(tensors)
            join = draw.choice([[L("Add")], [L("Multiply")], [L("Concatenate"), L("Dense", WIDTH)]])
            x = kit.chain([x, other], *join)
        tensors.append(x)
    return kit.model(kit.chain(tensors[-1], head))


def _cases():
    """Each as a recipe and its arguments."""
    yield (activations,)
    for group in layers.ON_STEPS:
        yield from ((alone, "steps", spec) for spec in group)
        yield from ((recipe, group[0]) for recipe in (behind_a_mask, in_a_masked_sequential))
    for recipe in (behind_a_mask, in_a_masked_sequential):
        yield from (
            (recipe, spec)
            for spec in (
                L("Softmax", axis=1),
                L("Activation", "softmax"),
                L("Permute", (2, 1)),
                L("Dense", 3, dtype="float64"),
            )
        )
    for data, specs in layers.ON_OTHER_DATA.items():
        yield from ((alone, data, spec) for spec in specs)
    for spec in (*layers.JOINS, *layers.ATTENTIONS):
        yield from ((joined, spec, masks, {}) for masks in ((0, 0), (1, 1)))
        if not spec.settings:
            yield from ((joined, spec, masks, {}) for masks in ((1, 0), (0, 1)))
    for spec in (L("Attention"), L("AdditiveAttention"), layers.ATTENTIONS[0], layers.ATTENTIONS[-2]):
        for call in ({"use_causal_mask": True}, {"return_attention_scores": True}):
            yield from ((joined, spec, masks, call) for masks in ((0, 0), (1, 1)))
        yield from ((self_attention, spec, in_a_block) for in_a_block in (False, True))
    yield from ((computed, each, False) for each in (*layers.OPERATORS, *layers.KERAS_OPS, *layers.TENSORFLOW_OPS))
    yield from (
        (computed, each, True) for each in ("x+y", "x*2", "x[...,:2]", "tf.exp(x)", "tf.identity(x)", "ops.exp(x)")
    )
    yield from ((recurrent, *case) for case in _recurrent_cases())
    insides = [
        [L("Dense", 3)],
        [L("GRU", 3, **SEQUENCES)],
        [L("GRU", 3, **SEQUENCES), L("SimpleRNN", 3, **SEQUENCES)],
        [L("ReLU")],
    ]
    yield from itertools.product((nested, mask_from_inside, nested_in_a_sequential), (False, True), insides)
    readers = (L("LSTM", 2), L("Bidirectional", L("GRU", 2)), L("GlobalAveragePooling1D"))
    yield from itertools.product([letters], readers, ("wrapped", "plain", "as one model"), (False, True))
    yield from itertools.product([frozen], ("TimeDistributed", "Bidirectional", "Model"), (False, True), (False, True))
    yield from itertools.product((shared, shared_by_towers), (False, True))
    yield from ((translator, cell) for cell in (L("LSTM", 2), L("GRU", 2)))
    yield from (
        (masked_frames, each) for each in (L("ConvLSTM2D", 1, 3, **SEQUENCES), L("TimeDistributed", L("Flatten")))
    )
    given = (L("LSTM", 2, **SEQUENCES), L("Bidirectional", L("GRU", 2, **SEQUENCES)), L("GlobalAveragePooling1D"))
    yield from ((with_a_mask_given, spec) for spec in given)
    yield from ((attention_pooling, each) for each in (L("Softmax", axis=1), L("Activation", "sigmoid")))
    yield (masked_scores,)
    yield from itertools.product([for_cudnn], ("LSTM", "GRU"), (False, True))
    yield (called_for_training,)
    yield (merged_sequentials,)
    yield (without_an_input,)
    yield from ((at_random, seed) for seed in range(48))


RECIPES = {
    " ".join([recipe.__name__, *map(str, arguments)]): functools.partial(recipe, *arguments)
    for recipe, *arguments in _cases()
}
