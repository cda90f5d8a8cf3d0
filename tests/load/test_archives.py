"""Archives and serving folders."""

import gzip
import io
import shutil
import sys
import tarfile
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest

import rewriter
from rewriter._app.batch.discovery import discover
from rewriter._base import limits
from rewriter._front.source import Source
from support import FIXTURES, graph, output, placeholder, run_onnx, tf, v1

GRAPH, KERAS = ((FIXTURES / name).read_bytes() for name in ("stateful.pb", "keras/tagger_2_2_4.h5"))


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.glob("rewriter-*/*"))  # a warm worker keeps its empty folder


def packed(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, f"w:{path.suffix.removeprefix('.').removeprefix('tar')}") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_the_one_model_in_an_archive_gives_what_it_gives_alone(convert, tmp_path, name):
    alone = Path(convert(FIXTURES / "stateful.pb", "skipped", verify=False).target).read_bytes()
    others = {"README": b"", "labels.pbtxt": b"item { id: 1 }", "__MACOSX/._model.pb": b"\0\5"}
    source = packed(tmp_path / name, {"export\\model.pb": GRAPH, **others}).rename(tmp_path / "download")
    report = convert(source, "skipped", verify=False)
    assert (Path(report.target).read_bytes(), report.notes[0]) == (alone, "Took 'export/model.pb' from the archive.")
    assert report.source == str(source)


def test_a_compressed_file_and_an_archived_keras_file(convert, tmp_path):
    (source := tmp_path / "weights.gz").write_bytes(gzip.compress(GRAPH))
    assert len(convert(source).states) == 2
    assert len(rewriter.inspect(packed(tmp_path / "a.zip", {"m.h5": KERAS})).layers) == 3


def serving_folder(folder, *versions):
    for version in versions:
        with graph(), v1.Session() as session:
            x, factor = placeholder("x", 1), v1.Variable([float(version)])
            session.run(factor.initializer)
            v1.saved_model.simple_save(session, str(folder / version), {"x": x}, {"y": output(x * factor)})
    return folder


def test_a_serving_folder_gives_its_highest_version_and_says_so(convert, tmp_path):
    folder = serving_folder(tmp_path / "in" / "served", "9", "10")
    (folder / "config.pbtxt").write_text('name: "served"')
    for source in (folder, Path(shutil.make_archive(str(tmp_path / "served"), "gztar", folder.parent))):
        report = convert(source)
        assert "Took version 10: it is the highest in the serving folder, which also has 9." in report.notes
        assert run_onnx(report.target, {"x": tf.ones(1).numpy()})["y"] == 10
        assert rewriter.verify(source, report.target).status == "passed"
    (folder / "11").mkdir()
    with pytest.raises(rewriter.LoadError, match="11' holds no model"):
        convert(folder)


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("a.zip", {"a.pb": GRAPH, "b/c.h5": KERAS}, r"a\.zip' holds 2 models: 'a\.pb', 'b/c\.h5'"),
        ("a.zip", {"a.txt": b"", "b.txt": b""}, "holds no model"),
        ("a.zip", {"in/a.pb": GRAPH[:900]}, r"a\.zip.in.a\.pb' starts like a TensorFlow graph"),
        ("a.zip", {"../a.pb": GRAPH}, "outside its folder"),
        ("a.tar", {"/a.pb": GRAPH}, "outside its folder"),
        ("a.tar", {"a.pb": str(FIXTURES / "stateful.pb")}, "holds no model"),
    ],
)
def test_an_archive_is_refused_with_its_cause(convert, tmp_path, name, members, message):
    with pytest.raises(rewriter.LoadError, match=message):
        convert(packed(tmp_path / name, members))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_damage_and_the_limits(convert, tmp_path, monkeypatch, name):
    source = packed(tmp_path / name, {"a.pb": GRAPH, "b": b"", "c": b""})
    for limit, value in (("ARCHIVE_FILES", 2), ("ARCHIVE_BYTES", 1000)):
        with monkeypatch.context() as patch, pytest.raises(rewriter.LoadError, match="which is the limit"):
            patch.setattr(limits, limit, value)
            convert(source)
    source.write_bytes(source.read_bytes()[:-6])
    with pytest.raises(rewriter.LoadError, match="truncated or damaged"):
        convert(source)


def test_a_batch_finds_the_new_kinds_and_keeps_the_names_that_it_gave_before(tmp_path):
    files = {"m.pb": GRAPH, "m.h5": KERAS, "other.model": KERAS, "lost.keras": b"", "data.h5": b"\x89HDF\r\n\x1a\n"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    packed(tmp_path / "sent.tar.gz", {"m.pb": GRAPH})
    packed(tmp_path / "photos.zip", {"a.jpg": b""})
    serving_folder(tmp_path / "served", "1", "2")
    found = discover([tmp_path], [], tmp_path / "out")
    assert {found.relative[model].as_posix(): target.as_posix() for model, target in found.targets.items()} == {
        "m.pb": "m.onnx",
        "m.h5": "m.h5.onnx",
        "other.model": "other.onnx",
        "lost.keras": "lost.onnx",
        "sent.tar.gz": "sent.onnx",
        "served/1": "served/1.onnx",
        "served/2": "served/2.onnx",
    }
    assert len(found.passed_over) == 2


def test_jupyters_copy_is_no_second_model(tmp_path):
    members = {"m/model.pb": GRAPH, "m/.ipynb_checkpoints/model-checkpoint.pb": GRAPH}
    assert "Took 'm/model.pb'" in rewriter.inspect(packed(tmp_path / "a.zip", members)).notes[0]


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/" * 1500 + "m.pb"], "nests more than 64 folders"),
        ([f"{number}/" + "a/" * 60 + "x" for number in range(6)], "more than 300 folders"),
        ([f"{number}/" + "a" * 200 + "/" for number in range(290)], "names and headers"),
    ],
)
def test_depth_folders_and_headers_count(tmp_path, monkeypatch, name, names, message):
    monkeypatch.setattr(limits, "ARCHIVE_FILES", 300)
    monkeypatch.setattr(limits, "ARCHIVE_HEADER_BYTES", 70_000)
    with pytest.raises(rewriter.LoadError, match=message):
        rewriter.inspect(packed(tmp_path / name, dict.fromkeys(names, b"")))


def peak_while_refusing(source, message):
    tracemalloc.start()
    try:
        with pytest.raises(rewriter.LoadError, match=message), Source(source) as opened:
            opened.start_worker(will_verify=False)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, tarfile.XGLTYPE])
def test_a_huge_tar_header_is_never_read(tmp_path, kind):
    header = tarfile.TarInfo("header")
    header.type, header.size = kind, 200 << 20
    first = tarfile.TarInfo("first").tobuf(tarfile.GNU_FORMAT)
    (source := tmp_path / "a").write_bytes(
        gzip.compress(first + header.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(1 << 20)) * 200
    )
    assert peak_while_refusing(source, "64 KiB for one file") < 5e6


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_the_other_methods_of_a_zip_file(tmp_path, method):
    with zipfile.ZipFile(source := tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("m.pb", GRAPH)
    assert len(rewriter.inspect(source).states) == 2


def test_bzip2_in_a_zip_file_is_expanded_piece_by_piece(tmp_path, monkeypatch):
    with zipfile.ZipFile(source := tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("m.pb", bytes(50 << 20))
        archive.infolist()[0].file_size = 1
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 1 << 20)
    assert peak_while_refusing(source, "unpacks to more than") < 10e6


def test_a_method_that_python_lacks_is_named(tmp_path, monkeypatch):
    with zipfile.ZipFile(deflate64 := tmp_path / "a.zip", "w") as archive:
        archive.writestr("m.pb", GRAPH)
        archive.infolist()[0].compress_type = 9
    xz = packed(tmp_path / "a.tar.xz", {"m.pb": GRAPH})
    (seven := tmp_path / "a.7z").write_bytes(b"7z\xbc\xaf\x27\x1c" + bytes(99))
    monkeypatch.setitem(sys.modules, "lzma", None)
    for source, method in ((deflate64, "Deflate64"), (xz, "xz"), (seven, "7-Zip")):
        with pytest.raises(rewriter.LoadError, match=f"is compressed with {method}, which this Python cannot read"):
            rewriter.inspect(source)


def test_a_small_archive_cannot_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES_OF_ANY", 1 << 20)
    with pytest.raises(rewriter.LoadError, match="1 MiB, which is the limit for a file of its size"):
        rewriter.inspect(packed(tmp_path / "a.tar.bz2", {"m.pb": GRAPH, "zeros": bytes(2 << 20)}))


def test_what_is_passed_over_counts_too(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 2500)
    with tarfile.open(source := tmp_path / "a.tar", "w") as archive:
        for name in "abc":
            info = tarfile.TarInfo(name)
            info.type, info.size = b"V", 1000
            archive.addfile(info, io.BytesIO(bytes(1000)))
    with pytest.raises(rewriter.LoadError, match="unpacks to more than"):
        rewriter.inspect(source)


def test_so_do_the_attributes_that_every_member_inherits(tmp_path):
    with tarfile.open(source := tmp_path / "a.tar", "w", pax_headers={"comment": "a" * 60_000}) as archive:
        for number in range(600):
            archive.addfile(tarfile.TarInfo(str(number)))
    with pytest.raises(rewriter.LoadError, match="names and headers"):
        rewriter.inspect(source)


@pytest.mark.parametrize("wrapping", [b"", b"\x12\xa0\x1f", b"\x08\x01\x12\xa3\x1f\x12\xa0\x1f"])
def test_nodes_are_counted_before_they_are_parsed(tmp_path, monkeypatch, wrapping):
    monkeypatch.setattr(limits, "NODES", 1000)
    (source := tmp_path / "a.gz").write_bytes(gzip.compress(wrapping + b"\x0a\x00" * 2000 + b"\x18\x01"))
    with pytest.raises(rewriter.LoadError, match="more than 1,000 nodes"):
        rewriter.inspect(source)
