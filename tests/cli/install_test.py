"""What `cmake --install` lays out, which the archive and the wheel hold too."""

import subprocess
from pathlib import Path

import pytest
from conftest import EXECUTABLE, ROOT

BUILD = EXECUTABLE.parents[1]


def check_licenses():
    return subprocess.run([ROOT / "tools/check-licenses", "prefix"], capture_output=True, text=True, check=False)


@pytest.mark.skipif(not (BUILD / "cmake_install.cmake").exists(), reason="the executable is not in a build tree")
@pytest.mark.skipif(not Path("/etc/debian_version").exists(), reason="licences are taken from Debian's packages")
def test_an_install_has_the_licences_of_what_it_bundles():
    subprocess.run(["cmake", "--install", BUILD, "--prefix", Path("prefix").resolve()], check=True)
    assert check_licenses().stderr == ""
    licenses = Path("prefix/share/doc/culprit/licenses")
    assert "Niels Lohmann" in (licenses / "nlohmann-json3-dev.txt").read_text()
    assert "TERMS AND CONDITIONS" in (licenses / "common-licenses/LGPL-2.1").read_text()

    Path("prefix/lib/culprit").mkdir(parents=True, exist_ok=True)
    Path("prefix/lib/culprit/libnew.so.1").touch()
    refused = check_licenses()
    assert (refused.returncode, refused.stderr) == (1, "prefix lacks a licence for libnew.so.1\n")
