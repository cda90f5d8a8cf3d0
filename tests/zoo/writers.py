"""The versions of Keras that write the zoo, and their installations."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

HOME = Path(__file__).parents[2] / "build" / "zoo"
_OLD = ("protobuf<3.20", "h5py<3", "numpy<1.19")
_installing = threading.Lock()

# The Python, and the packages.
ENVIRONMENTS = {
    "tf1.9": ("3.6", "tensorflow==1.9.0", "protobuf<3.20", "h5py<3", "numpy<1.17", "scipy", "pyyaml"),
    "tf1.12": ("3.6", "tensorflow==1.12.3", "protobuf<3.20", "h5py<3", "numpy<1.17"),
    "tf1.13": ("3.7", "tensorflow==1.13.2", *_OLD),
    "tf1.14": ("3.7", "tensorflow==1.14.0", *_OLD),
    "tf1.15": ("3.7", "tensorflow==1.15.5", *_OLD, "theano==1.0.5", "pyyaml"),
    "tf2.0": ("3.7", "tensorflow==2.0.4", *_OLD),
    "tf2.1": ("3.7", "tensorflow-cpu==2.1.4", *_OLD),
    "tf2.2": ("3.8", "tensorflow-cpu==2.2.3", *_OLD),
    "tf2.3": ("3.8", "tensorflow-cpu==2.3.4", *_OLD),
    "tf2.4": ("3.8", "tensorflow-cpu==2.4.4", "protobuf<3.20"),
    **{f"tf2.{n}": ("3.9", f"tensorflow-cpu==2.{n}.*", "protobuf<3.20", "numpy<1.24") for n in range(5, 12)},
    **{f"tf2.{n}": ("3.11", f"tensorflow-cpu==2.{n}.*", "numpy<2") for n in range(12, 16)},
    "tf2.19": ("3.11", "tensorflow-cpu==2.19.1", "tf-keras==2.19.0", "dm-tree", "scipy"),
    "tf2.22": ("3.11", "tensorflow-cpu==2.22.1", "tf-keras==2.22.0", "scipy"),
}
_BESIDE_KERAS = {
    "2.2.0": ("keras-applications==1.0.2", "keras-preprocessing==1.0.1"),
    "2.2.1": ("keras-applications==1.0.4", "keras-preprocessing==1.0.2"),
    "2.2.2": ("keras-applications==1.0.4", "keras-preprocessing==1.0.2"),
}


class Writer(NamedTuple):
    family: str  # its versions are compared with each other
    version: str
    environment: str
    is_full: bool  # if not, it writes only the cases in which the full ones before and after it differ

    @property
    def name(self):
        return f"{self.family}-{self.version}"


def _family(family, environment, versions):
    """A star marks a full writer."""
    for marked in versions.split():
        version = marked.rstrip("*")
        own = "tf1.9" if version in _BESIDE_KERAS else environment  # TensorFlow 1.15 needs later ones
        yield Writer(family, version, own or f"tf{version}", marked.endswith("*"))


# Keras 2.0.7 is missing, since it cannot make a variable on TensorFlow 1.15.
WRITERS = [
    *_family("keras", "tf1.15", """
        2.0.0* 2.0.1 2.0.2 2.0.3 2.0.4 2.0.5 2.0.6 2.0.8 2.0.9* 2.1.0 2.1.1 2.1.2 2.1.3 2.1.4 2.1.5 2.1.6*
        2.2.0 2.2.1 2.2.2 2.2.3 2.2.4* 2.2.5 2.3.0 2.3.1*
    """),
    *_family("theano", "tf1.15", "2.0.9* 2.1.2 2.1.6 2.2.4* 2.3.1*"),
    *_family("tf.keras", None, """
        1.12* 1.13 1.14 1.15* 2.0 2.1* 2.2 2.3 2.4* 2.5 2.6 2.7 2.8 2.9* 2.10 2.11 2.12 2.13 2.14 2.15* 2.19 2.22*
    """),
    *_family("keras3", "tf2.19", """
        3.0.0* 3.0.1 3.0.2 3.0.3 3.0.4 3.0.5 3.1.0 3.1.1* 3.2.0 3.2.1* 3.3.0 3.3.3* 3.4.0 3.4.1* 3.5.0* 3.6.0* 3.7.0*
        3.8.0* 3.9.0 3.9.2* 3.10.0* 3.11.0 3.11.3* 3.12.0* 3.12.4 3.13.0 3.13.2* 3.14.0 3.14.1* 3.15.0 3.15.1* 3.16.0*
    """),
]  # fmt: skip


def command(writer):
    """How to start its Python, and the name of its Keras there."""
    variables = {
        "KERAS_BACKEND": "theano" if writer.family == "theano" else "tensorflow",
        "KERAS_HOME": str(HOME),
        "THEANO_FLAGS": f"cxx=,optimizer=None,floatX=float32,base_compiledir={HOME / 'theano'}",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    path, module = [Path(__file__).parents[1]], "keras"
    with _installing:
        python = _python_of(writer.environment)
        path += [] if writer.family == "tf.keras" else [_keras_alone(writer.version)]
    if writer.family == "tf.keras":
        module = "tf_keras" if any("tf-keras" in each for each in ENVIRONMENTS[writer.environment]) else "tf.keras"
    return python, module, os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, path))}


def _python_of(environment):
    folder, (version, *packages) = HOME / environment, ENVIRONMENTS[environment]
    if not (folder / "installed").exists():
        root = Path(subprocess.check_output(["pyenv", "root"], text=True).strip())
        found = sorted(root.glob(f"versions/{version}.*/bin/python"))
        if not found:
            raise SystemExit(f"{environment} needs Python {version}. Run: pyenv install {version}")
        subprocess.run([found[-1], "-m", "venv", "--clear", "--without-pip", folder], check=True)
        _install("--python", folder, "setuptools<70", *packages)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def _keras_alone(version):
    """In a folder that comes before the environment's own Keras."""
    folder = HOME / f"keras{version}"
    if not folder.exists():
        _install("--no-deps", "--target", folder, f"keras=={version}", *_BESIDE_KERAS.get(version, ()))
    return folder


def _install(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "--quiet", *arguments], check=True)
