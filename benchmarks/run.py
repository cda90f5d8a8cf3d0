"""`make bench`: every speed target, as a ratio against a peer in the same run. docs/performance.md has the results.

It runs on a plain install, as users have it. `make bench SECTIONS="..."` runs only those sections.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import workload

from rewriter.runtime import Stream

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
CORPUS = ROOT.parent / "shared" / "corpus"
STEPS = (28, 128, 1024, 10240)
ROUNDS = 3


class Run(NamedTuple):
    seconds: float
    mebibytes: float
    output: str
    succeeded: bool


def python(*arguments: object, must_succeed: bool = True) -> Run:
    start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status and must_succeed:
        raise SystemExit(f"failed: {command}")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output, not status)


def ours(source: Path, *flags: str) -> Run:
    return python("-m", "rewriter", source, scratch / f"{source.stem}.onnx", "--json", *flags)


def warm(source: Path, *flags: str) -> tuple[float, float]:
    """The seconds and the further MiB of one conversion, in processes that have imported everything already."""
    return tuple(
        json.loads(python(HERE / "warm.py", frozen("steps4", 4), source, scratch / "warm.onnx", *flags).output)
    )


def theirs(source: Path, inputs: str = "x:0", outputs: str = "scores:0", **options: bool) -> Run:
    model = (
        ["--saved-model", source] if source.is_dir() else ["--input", source, "--inputs", inputs, "--outputs", outputs]
    )
    return python("-m", "tf2onnx.convert", *model, "--output", scratch / f"{source.stem}.theirs.onnx", **options)


def written(name: str, writer: str, *arguments: object) -> Path:
    """Built in a child, because a process's peak memory is passed on to those that it starts."""
    code = f"import sys; sys.path.insert(0, {str(ROOT / 'benchmarks')!r}); import workload; from pathlib import Path"
    if not (scratch / f"{name}.pb").exists():
        python("-c", f"{code}; workload.{writer}(Path(sys.argv[1]), *{arguments})", scratch / f"{name}.pb")
    return scratch / f"{name}.pb"


def frozen(name: str, *sizes: int) -> Path:
    return written(name, "write_frozen", *sizes)


def target(measure: str, figures: str, ratio: float, least: float = 0, most: float = float("inf")) -> None:
    wanted = f"at least {least}" if least else f"at most {most}"
    targets.append(
        f"| {measure} | {figures} | {ratio:.3g} | {wanted} | {'met' if least <= ratio <= most else 'MISSED'} |"
    )


def speed_up(measure: str, peer: float, own: float, least: float) -> None:
    target(f"Speed-up {measure}", f"{peer:.1f} s / {own:.2f} s", peer / own, least)


def conversion() -> None:
    """Medians of rounds in which the tools take turns: the best of several would favour the shorter run."""
    print("| Steps | rewriter, s | MiB | tf2onnx, s | MiB |\n| --: | --: | --: | --: | --: |")
    runs = {}
    for steps in STEPS:
        source, is_targeted = frozen(f"steps{steps}", steps), steps in (28, 1024)
        owns, peers, bare, cores = [], [], [], []
        for _ in range({28: 5, 1024: ROUNDS}.get(steps, 1)):
            owns.append(ours(source))
            if steps < STEPS[-1]:
                peers.append(theirs(source))
            if is_targeted:
                bare.append(python(HERE / "bare.py", source).seconds)
            if steps == 1024:
                cores += [warm(source, "--no-verify")[0] for _ in range(3)]  # so short a run is noisier
        own, peer = runs[steps] = statistics.median_low(owns), statistics.median_low(peers) if peers else None
        others = f"{peer.seconds:.1f} | {peer.mebibytes:.0f}" if peer else "not run | "
        print(f"| {steps:,} | {own.seconds:.1f} | {own.mebibytes:.0f} | {others} |", flush=True)
        if is_targeted:
            speed_up(f"of the whole command, {steps:,} steps", peer.seconds, own.seconds, 1.5 if steps == 28 else 10)
            speed_up(f"against a bare reference script, {steps:,} steps", statistics.median(bare), own.seconds, 1)
        if cores:
            speed_up("of load to emit alone, 1,024 steps", peer.seconds, statistics.median(cores), 80)
            figures, ratio = f"{own.mebibytes:.0f} / {peer.mebibytes:.0f} MiB", own.mebibytes / peer.mebibytes
            target("Memory against tf2onnx, 1,024 steps (the largest process)", figures, ratio, most=1)
    (ROOT / "build").mkdir(exist_ok=True)
    plot(runs, ROOT / "build" / "conversion_time.png")


def scaling() -> None:
    """Verified conversions: of more steps with start-up left out, and of larger models as whole commands."""
    norms = [written(f"norm{steps}x128", "write_layer_norm", steps, 128) for steps in (50, 500)]
    for what, measured, small, large, most in (
        ("steps, folded", warm, frozen("steps1024", 1024), frozen("steps10240", 10240), 12),
        ("steps, rolled", warm, *norms, 12),
        ("layers", ours, frozen("steps128", 128), frozen("layers", 128, 128, 10), 10),
        ("weights", ours, frozen("steps128", 128), frozen("weights", 128, 444), 10),
    ):
        before, after = statistics.median_low(measured(small) for _ in range(ROUNDS)), measured(large)
        for measure, unit, old, new in zip(("Time", "Memory"), ("s", "MiB"), before, after):
            target(f"{measure} for ten times the {what}", f"{new:.1f} / {old:.1f} {unit}", new / old, most=most)


def writes() -> None:
    """Verified conversions, with start-up left out."""
    for form in ("in a chain", "under conditions", "standing apart"):
        sources = [written(f"{form} {count}", "write_counter", count, form) for count in (200, 2000)]
        before, after = (statistics.median(warm(source)[0] for _ in range(ROUNDS)) for source in sources)
        target(f"Time for ten times the writes, {form}", f"{after:.1f} / {before:.2f} s", after / before, most=12)


def unrolled_keras() -> None:
    for generation in (2, 3):
        sources = [written(f"keras{generation}{flag}", "write_keras", generation, flag) for flag in (True, False)]
        rounds = [[ours(source).seconds for source in sources] for _ in range(ROUNDS)]
        unrolled, looped = map(statistics.median, zip(*rounds))
        measure = f"Time of `unroll=True` against the loop, Keras {generation}, 500 steps"
        target(measure, f"{unrolled:.1f} / {looped:.1f} s", unrolled / looped, most=1.5)


def start_up() -> None:
    source = frozen("steps28", 28)
    rounds = [(ours(source, "--no-verify").seconds, theirs(source).seconds) for _ in range(5)]
    own, peer = map(statistics.median, zip(*rounds))
    target("Speed-up with `--no-verify`, 28 steps", f"{peer:.1f} s / {own:.2f} s", peer / own, 8)


def large_files() -> None:
    for kind in ("embedding", "LSTM"):
        source = written(kind, "write_large", kind)
        size = source.stat().st_size / 2**20
        for how, flags, allowed in (("unverified", ["--no-verify"], 200 + 4 * size), ("verified", [], 800 + 7 * size)):
            peak = ours(source, *flags).mebibytes
            target(
                f"Memory against its limit, 200 MB {kind}, {how}",
                f"{peak:.0f} / {allowed:.0f} MiB",
                peak / allowed,
                most=1,
            )


def upsampling() -> None:
    small, large = (ours(written("upsampling", "write_upsampling", n), "--no-verify").seconds for n in (2000, 20000))
    target("Time for ten times the steps of an UpSampling1D", f"{large:.1f} s / {small:.1f} s", large / small, most=10)


def best_latencies(paths: list[Path], batch: int, seconds: float, tolerance: float = 1e-4) -> list[float]:
    """The best of many interleaved runs on one thread, in milliseconds."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(str(path), options) for path in paths]
    shapes = {info.name: [batch, *info.shape[1:]] for info in sessions[0].get_inputs()}
    feed = {name: np.random.default_rng(0).normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    for session in sessions[1:]:
        first = [sessions[0].get_outputs()[0].name]
        np.testing.assert_allclose(session.run(first, feed), sessions[0].run(first, feed), atol=tolerance)
    best, end = [float("inf")] * len(paths), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for position, session in enumerate(sessions):
            start = time.perf_counter()
            session.run(None, feed)
            best[position] = min(best[position], 1000 * (time.perf_counter() - start))
    return best


def results() -> None:
    converted, by_hand = scratch / "steps1024.onnx", scratch / "hand.onnx"
    if not converted.exists():
        ours(frozen("steps1024", 1024))
        theirs(frozen("steps1024", 1024))
    workload.write_hand_built(by_hand, 1024)
    for batch in (1, 32):
        own, hand, peer = best_latencies([converted, by_hand, scratch / "steps1024.theirs.onnx"], batch, 10)
        figures = f"{own:.1f} / {hand:.1f} ms (tf2onnx: {peer:.1f})"
        target(f"Latency against hand-built, 1,024 steps, batch {batch}", figures, own / hand, most=1.05)
    ours(frozen("stateful", 1, 128, 1, True))
    workload.write_hand_built(by_hand, 1, stateful=True)
    own, hand = best_latencies([scratch / "stateful.onnx", by_hand], 1, 5)
    target(
        "Latency against hand-built, one stateful step",
        f"{own * 1000:.1f} / {hand * 1000:.1f} µs",
        own / hand,
        most=1.05,
    )
    size, weights = converted.stat().st_size, sum(array.nbytes for array in workload.parameters(128, 1))
    target("Size against the weights", f"{size:,} / {weights:,} bytes", size / weights, most=1.02)


def small_weights() -> None:
    source, paths = frozen("steps128", 128), [scratch / f"{name}.onnx" for name in ("exact", "float16", "int8")]
    for path, flags in zip(paths, ([], ["--weights", "float16"], ["--weights", "int8"])):
        python("-m", "rewriter", source, path, "--no-verify", *flags)
    exact, *others = best_latencies(paths, 1, 5, tolerance=0.1)
    for path, own, share in zip(paths[1:], others, (0.52, 0.28)):
        target(f"Latency with {path.stem} weights", f"{own:.2f} / {exact:.2f} ms", own / exact, most=1.1)
        size, whole = path.stat().st_size, paths[0].stat().st_size
        target(f"Size with {path.stem} weights", f"{size:,} / {whole:,} bytes", size / whole, most=share)


def onnx_sources() -> None:
    """The result against the ONNX file that it came from."""
    source, exported = frozen("steps28", 28), scratch / "unrolled.onnx"
    python("-m", "rewriter", source, exported, "--no-fold")
    rounds = [
        (python("-m", "rewriter", exported, scratch / "new.onnx").seconds, ours(source).seconds) for _ in range(5)
    ]
    own, peer = map(statistics.median, zip(*rounds))
    target("Time for an ONNX file against its `.pb`, 28 steps", f"{own:.2f} / {peer:.2f} s", own / peer, most=0.5)
    workload.write_hand_built(scratch / "hand.onnx", 128)
    cases = [("an LSTM node", scratch / "hand.onnx", 0.95), ("an unrolled LSTM", exported, 1)]
    cases += [("a Keras 3 GRU Loop", written("gru", "write_keras_onnx", "GRU", False), 5)]
    cases += [("an unrolled plain RNN", written("rnn", "write_keras_onnx", "SimpleRNN", True), 1)]
    for what, old, least in cases:
        python("-m", "rewriter", old, scratch / "new.onnx")
        own, peer = best_latencies([scratch / "new.onnx", old], 1, 3)
        target(f"Speed-up over {what}, batch 1", f"{peer:.3f} / {own:.3f} ms", peer / own, least)
        own, peer = best_latencies([scratch / "new.onnx", old], 32, 3)
        print(f"Speed-up over {what}, batch 32: {peer:.2f} / {own:.2f} ms, ratio {peer / own:.2f}")


def stream() -> None:
    ours(frozen("stateful", 1, 128, 1, True))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    carrying = Stream(scratch / "stateful.onnx", sess_options=options)
    session = onnxruntime.InferenceSession(scratch / "stateful.onnx", options)
    feed = {info.name: np.ones(info.shape, np.float32) for info in session.get_inputs()}
    calls = partial(carrying, feed["x:0"]), partial(session.run, None, feed)
    rounds = [[timeit.timeit(call, number=100) * 1e4 for call in calls] for _ in range(200)]
    own, bare = map(statistics.median, zip(*rounds))
    target("One `Stream` call of one step against `session.run`", f"{own:.1f} / {bare:.1f} µs", own / bare, most=1.25)


def live() -> None:
    took = json.loads(python(HERE / "live.py", scratch).output)
    own, hand, window, peer = (took[key] for key in ("ours", "hand", "window", "tract"))
    target("One frame from `--stream` against hand-built", f"{own:.1f} / {hand:.1f} µs", own / hand, most=1.15)
    target("Speed-up of that against a window of 100 frames", f"{window:.0f} / {own:.1f} µs", window / own, 7)
    print(f"One frame from --stream against tract's pulsed model: {own:.1f} / {peer:.1f} µs, ratio {own / peer:.2f}")
    print(f"The same frame through Stream: {took['through Stream']:.1f} µs")


def long_rolled() -> None:
    rolled([(512, 128, 20)])


def rolled(cases: Sequence[tuple[int, int, int]] = ((40, 8, 3), (40, 128, 3))) -> None:
    for steps, units, least in cases:
        source = written(f"norm{steps}x{units}", "write_layer_norm", steps, units)
        own, peer = ours(source).seconds, theirs(source).seconds
        what = f"a layer-norm LSTM({units}), {steps} steps"
        target(f"Speed-up of the whole command, {what}", f"{peer:.1f} s / {own:.1f} s", peer / own, least)
        if steps == 40:
            paths = [source.with_suffix(suffix) for suffix in (".onnx", ".theirs.onnx")]
            own, peer = best_latencies(paths, 1, 5)
            target(f"Speed-up of the result at batch 1, {what}", f"{peer:.2f} / {own:.2f} ms", peer / own, 2)
            own, peer = (min(timeit.repeat(partial(onnxruntime.InferenceSession, path), number=1)) for path in paths)
            target(
                f"Speed-up of loading the result, {what}", f"{peer * 1000:.0f} / {own * 1000:.1f} ms", peer / own, 20
            )


def denoiser() -> None:
    source, converted = CORPUS / "wild_whole" / "dtln_denoiser" / "saved_model", scratch / "dtln.onnx"
    python("-m", "rewriter", source, converted)
    own, peer = json.loads(python(HERE / "blocks.py", source, converted).output)
    target("Speed-up of one block of DTLN against TensorFlow", f"{peer:.2f} / {own:.2f} ms", peer / own, 3)


def fourier() -> None:
    print("\n| Length | Matrix / DFT at batch 1, µs | At batch 100 |\n| --: | --: | --: |")
    paths = [scratch / "matrix.onnx", scratch / "dft.onnx"]
    for length in (256, 400, 512, 1024, 2048, 3000, 4096):
        for path in paths:
            workload.write_fourier(path, length, path is paths[0])
        times = [[best_latencies([path], batch, 0.3)[0] * 1000 for path in paths] for batch in (1, 100)]
        print(f"| {length:,} |", *(f"{matrix:,.0f} / {dft:,.0f} |" for matrix, dft in times), flush=True)


def batch() -> None:
    (folder := scratch / "many").mkdir()
    for number in range(100):
        (folder / f"model{number}.pb").write_bytes(frozen("steps28", 28).read_bytes())
    own = python("-m", "rewriter", "batch", folder, "--out-dir", scratch / "out", "-j", 2).seconds
    start, sample = time.perf_counter(), sorted(folder.iterdir())[:6]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(theirs, sample))
    peer = (time.perf_counter() - start) * 100 / len(sample)
    target("Speed-up on 100 files, 2 workers", f"{peer:.0f} s (from 6 files) / {own:.1f} s", peer / own, 10)


def corpus() -> None:
    print("\n| Corpus model | Nodes | rewriter, s | tf2onnx, s |\n| --- | --: | --: | --: |")
    for file in sorted(path for group in ("wild_unrolled", "stateful") for path in CORPUS.glob(f"{group}/*/case.json")):
        case = json.loads(file.read_text())
        own = ours(file.parent / case["model"], *case.get("args", []))
        report = json.loads(own.output)
        states = {pair[side] for pair in report["states"] for side in ("input", "output")}
        inputs, outputs = (
            [i["name"] for i in report[side] if i["name"] not in states] for side in ("inputs", "outputs")
        )
        names = case["args"][-1] if "args" in case else ",".join([*inputs, *report["pinned"]])
        peer = theirs(file.parent / case["model"], names, ",".join(outputs), must_succeed=False)
        verdict = f"{peer.seconds:.1f}{' (no state)' * bool(states)}" if peer.succeeded else "fails"
        print(f"| {file.parent.name} | {report['source_nodes']:,} | {own.seconds:.1f} | {verdict} |", flush=True)


def plot(runs: dict[int, tuple[Run, Run | None]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for side, label in ((1, "tf2onnx"), (0, "rewriter, verification included")):
        axes.loglog(
            *zip(*((steps, pair[side].seconds) for steps, pair in runs.items() if pair[side])), "o-", label=label
        )
    axes.set(xlabel="steps", ylabel="seconds for the whole command")
    axes.set_xticks(STEPS, [f"{steps:,}" for steps in STEPS])
    axes.set_yticks([3, 10, 30, 100], ["3", "10", "30", "100"])
    axes.minorticks_off()
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


SECTIONS = [
    conversion,
    scaling,
    writes,
    unrolled_keras,
    start_up,
    large_files,
    upsampling,
    batch,
    results,
    small_weights,
    onnx_sources,
    stream,
    live,
    fourier,
    rolled,
    long_rolled,
]
SECTIONS += [corpus, denoiser] if CORPUS.is_dir() else []

if __name__ == "__main__":
    targets: list[str] = []
    named = {section.__name__: section for section in SECTIONS}
    if unknown := set(sys.argv[1:]) - set(named):
        raise SystemExit(f"No section {', '.join(sorted(unknown))}. There are: {', '.join(named)}")
    with tempfile.TemporaryDirectory() as place:
        scratch = Path(place)
        for name in sys.argv[1:] or named:
            named[name]()
    print("\n| Measure | Figures | Ratio | Target | |\n| --- | --- | --: | --- | --- |", *targets, sep="\n")
    sys.exit(any("MISSED" in row for row in targets))
