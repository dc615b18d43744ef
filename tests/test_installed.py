"""The sdist, the wheel made from it, and that wheel installed in an environment which borrows only our libraries."""

import re
import shlex
import shutil
import sys
import sysconfig
import tarfile
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, run

from polyfeed.cli.support.installation import satisfies
from polyfeed_repairs.repairs import REPAIRS

pytestmark = pytest.mark.slow

PACKAGES = ("polyfeed", "polyfeed_repairs", "fairseq_user_dir")
SOURCES = (*PACKAGES, "examples", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE")
LIBRARIES = Path(sysconfig.get_path("purelib"))
# No checkout on the path, no warm start, and no environment active.
BARE = {"PYTHONPATH": "", "PATH": "/usr/bin:/bin"}
BRIEF = {
    "PREPARE_FLAGS": "--audio-code-dict-size 20",
    "TRAIN_FLAGS": "--max-update 2 --log-interval 1",
    "DECODE_FLAGS": "--max-len-b 5 --beam 2",
}


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in files}


def build(kind, source, out):
    run(sys.executable, "-c", f"from setuptools.build_meta import *; build_{kind}({str(out)!r})", cwd=source)
    return next(out.glob("polyfeed-*.whl" if kind == "wheel" else "polyfeed-*.tar.gz"))


def copy_sources(source):
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    return source


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    source = copy_sources(tmp_path_factory.mktemp("source"))
    (source / "tests").mkdir()
    shutil.copy(__file__, source / "tests")
    return build("sdist", source, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def wheel(sdist):
    run("tar", "-xzf", sdist, cwd=sdist.parent)
    return build("wheel", sdist.with_name(sdist.name.removesuffix(".tar.gz")), sdist.parent)


class Environment:
    def __init__(self, folder, requirement):
        venv.create(folder, symlinks=True)
        self.folder, self.site = folder, Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        for library in LIBRARIES.iterdir():
            if not re.search("polyfeed|fairseq_user_dir|__pycache__", library.name):
                (self.site / library.name).symlink_to(library)
        self.run(
            "python",
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "--no-compile",
            "--no-build-isolation",
            requirement,
        )

    def run(self, program, *arguments, **options):
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder.parent, **BARE | options)

    def doctor(self, **options):
        return dict(re.findall(r"^(\S.*?)  +(.*)", self.run("polyfeed", "doctor", **options), re.MULTILINE))

    def remove(self, pattern):
        for link in self.site.glob(pattern):
            if link.is_symlink():
                link.unlink()

    def spoil(self, package, code):
        self.remove(package)
        (self.site / f"{package}.py").write_text(code)


@pytest.fixture
def installed(wheel, tmp_path):
    return Environment(tmp_path / "an env", wheel)


def test_the_archives_hold_the_packages_and_the_corpus_and_no_tests(sdist, wheel):
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "/tests" in name or "__pycache__" in name]
    expected = {f"{package}/{name}" for package in PACKAGES for name in files_in(ROOT / package)}
    expected |= {f"polyfeed/_demo_corpus/{name}" for name in files_in(ROOT / "examples/demo/corpus")}
    expected |= {"polyfeed_repairs.pth", *(f"{package}/py.typed" for package in PACKAGES)}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
        assert any(name.endswith("/LICENSE") for name in archive.namelist())


def test_the_manuals_git_url_and_wheel_name_work_as_printed(wheel, tmp_path):
    page = (ROOT / "docs/installing.md").read_text(encoding="utf-8")
    assert re.findall(r'`"dist/(.*)\[fairseq]"`', page) == [wheel.name]
    (requirement,) = re.findall(r'`"(polyfeed\[fairseq] @ git.*)"`', page)
    (clone := tmp_path / "clone").mkdir()
    git = ["git", "-C", copy_sources(clone), "-c", "user.name=tests", "-c", "user.email=tests@example.org"]
    for command in (["init"], ["add", ".", ":!*__pycache__*"], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *command)
    environment = Environment(tmp_path / "env", requirement.replace("/path/to/polyfeed", str(clone)))
    assert environment.run("polyfeed", "--version").split() == wheel.name.split("-")[:2]
    # The line with which doctor has it installed again must work too.
    ask = "from polyfeed.cli.support.installation import *; print(how_to_reinstall_polyfeed())"
    environment.run(
        "python", *shlex.split(environment.run("python", "-c", ask))[1:], "--no-index", "--no-build-isolation"
    )


def test_doctor_and_the_demo_which_the_script_then_resumes(installed, tmp_path):
    for name in ("fairseq", "polyfeed", "fairseq_user_dir"):  # clones in the working folder must not be used
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('shadowed')")

    # Compiling would be a third of this test's time. numba checks these against the source, and makes what is missing.
    for compiled in ROOT.glob("polyfeed/**/__pycache__/*.nb[ic]"):
        (installed.site / compiled.parent.relative_to(ROOT)).mkdir(exist_ok=True)
        shutil.copy(compiled, installed.site / compiled.relative_to(ROOT))

    report = installed.doctor()
    assert report["polyfeed"].endswith(f" in {installed.site}/polyfeed")
    assert report["plugin"] == f"loads from {installed.site}/fairseq_user_dir"
    assert report["kernel"].endswith("agrees with NumPy's")
    assert re.match(r"Triton \d|plain torch: \S", report["device front end"])
    is_main = Path(find_spec("fairseq").origin).with_name("models").joinpath("multires_hubert").is_dir()
    assert ("git main" if is_main else "the release") in report["fairseq"]
    needed = len(REPAIRS) - (not is_main)  # one is for a module that only main has
    assert report["repairs"] == f"{needed} of {needed} active"

    out = tmp_path / "my demo"
    shutil.copytree(ROOT / "examples/demo/corpus/clips", tmp_path / "clips")  # the user's own, with the same names
    first = installed.run("polyfeed", "demo", out.name, **BRIEF)
    assert re.fullmatch(r"WER \d+\.\d%", first.splitlines()[-1])
    assert [stage.count("| train_inner |") for stage in first.split("== Stage")[1:]] == [2, 2, 2]
    for stage in (2, 3):
        assert f"stage {stage} starts from {out}/stage{stage - 1}/checkpoint_best.pt" in first
    assert "--audio-code-dict-size=20" in (out / "prepared/task.flags").read_text()
    assert f"{installed.site}/polyfeed/_demo_corpus/test.tsv" in first

    # The script, with the environment of these tests standing for the .venv that it would make.
    (scripts := tmp_path / "checkout/scripts").mkdir(parents=True)
    shutil.copy(ROOT / "scripts/demo.sh", scripts)
    (scripts / "install.sh").write_text(f"#!/bin/sh\nln -s '{sys.prefix}' '{scripts.parent}/.venv'\n")
    (scripts / "install.sh").chmod(0o755)
    again = run(scripts / "demo.sh", out, **BRIEF)
    assert "train_inner" not in again and again.splitlines()[-1] == first.splitlines()[-1]


def test_a_broken_environment_is_described_and_uninstalling_leaves_nothing(installed):
    installed.spoil("torch", "raise OSError('libcudart is missing')")
    installed.spoil("sklearn", "import os; os.abort()")
    installed.remove("soxr*")
    installed.remove("av*")
    hook = installed.site / "polyfeed_repairs.pth"
    hook.write_text("")
    assert "whiten" in installed.run("polyfeed", "--help")
    report = installed.doctor(succeeds=False, NUMBA_DISABLE_JIT="1")
    assert re.match(r"FAULT: .* fails to import: OSError: libcudart is missing", report["torch"])
    assert re.match(r"FAULT: it ends .* with status -6", report["scikit-learn"])
    assert re.match(r"FAULT: not installed.* -m pip install 'soxr>=", report["soxr"])
    assert re.match(r"FAULT: not installed.* -m pip install 'av>=", report["av"])
    assert report["kernel"].endswith("unset NUMBA_DISABLE_JIT")
    assert re.match(r"FAULT: none active: .* --force-reinstall --no-deps file://.*\.whl", report["repairs"])

    failure = installed.run("polyfeed", "demo", "out", succeeds=False)
    assert "No module named 'soxr'" in failure and "out/prepare.log" in failure.splitlines()[-1]

    installed.remove("*fairseq*")
    (refusal,) = installed.run("polyfeed", "demo", succeeds=False).splitlines()
    assert "fairseq is not installed" in refusal and re.search(r"-m pip install .*fairseq==0.12.2", refusal)

    installed.run("python", "-m", "pip", "uninstall", "--yes", "polyfeed")
    assert not [*installed.site.glob("polyfeed*"), *installed.site.glob("fairseq*")]


@pytest.mark.parametrize(
    ("version", "requirement", "met"),
    [
        ("2.13.0+cpu", "torch>=2.6", True),
        ("2.6.0a0+git1", "torch>=2.6", True),
        ("2.5.1", "torch>=2.6", False),
        ("1.0", "tokenizers<1,>=0.20", False),
        ("2.1", "g2p_en==2.1.0", True),
    ],
)
def test_versions_are_compared_as_numbers(version, requirement, met):
    assert satisfies(version, requirement) is met
