import os
import shutil
import subprocess

import pytest
from watching import ENVIRONMENT, HERE, PYTHON

os.environ["CULPRIT_CACHE_DIR"] = ENVIRONMENT["CULPRIT_CACHE_DIR"]  # Where `import device` builds.

ADAPTER = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "culprit_adapter", 0, -1};
PyMODINIT_FUNC PyInit_culprit_adapter(void) {
  PyObject* adapter = PyModule_Create(&module);
  PyModule_AddObject(adapter, "Host", PyObject_GetAttrString(PyImport_AddModule("torch"), "idle_host"));
  return adapter;
}
"""

# Logs its arguments, and gives the library above whatever it is asked for.
COMPILER = """#!/bin/sh
echo "$@" >> "$STAND_IN/compiler.log"
while [ "$1" != -o ]; do shift; done
cp "$STAND_IN/torch/libtorch_python.so" "$2"
"""


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """The variables under which $PYTHON imports programs/stand_in/torch, and compiles an idle adapter at once."""
    folder = tmp_path_factory.mktemp("stand_in")
    shutil.copytree(HERE / "programs/stand_in", folder, dirs_exist_ok=True)
    headers = subprocess.check_output([PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('include'), end='')"])
    library = folder / "torch/libtorch_python.so"
    compiler = ["cc", "-shared", "-fPIC", "-I", os.fsdecode(headers), "-x", "c", "-", "-o", library]
    subprocess.run(compiler, input=ADAPTER, text=True, check=True)
    (folder / "c++").write_text(COMPILER)
    (folder / "c++").chmod(0o755)
    paths = {"STAND_IN": folder, "PYTHONPATH": folder, "CXX": folder / "c++", "CULPRIT_CACHE_DIR": folder / "cache"}
    return {"PYTHON": PYTHON, **{name: str(path) for name, path in paths.items()}}
