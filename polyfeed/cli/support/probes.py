"""The checks of ``polyfeed doctor``, one for each line. Each imports what it needs, since any library may be broken."""

import functools
import inspect
import json
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from polyfeed.cli.support import installation

_EXTRAS = ("landmarks",)
# The module to import, where its name is not the distribution's. None for g2p_en, whose import tries to download.
_MODULES = {
    "g2p_en": None,
    "hydra-core": "hydra",
    "pillow": "PIL.Image",
    "protobuf": "google.protobuf",
    "pyyaml": "yaml",
    "scikit-learn": "sklearn",
}
# fairseq's own requirements, which a newer release of either breaks.
_FAIRSEQ_NEEDS = {"omegaconf": "omegaconf>=2.0.5,<2.1", "hydra-core": "hydra-core>=1.0.7,<1.1"}
_KERNEL_TOLERANCE = 1e-2


@dataclass
class Finding:
    text: str
    advice: str = ""
    fault: bool = False
    details: Sequence[str] = ()


def probes() -> dict[str, Callable[[], Finding]]:
    def libraries(requirements: dict[str, str]) -> dict[str, Callable[[], Finding]]:
        return {name: functools.partial(_library, name, wanted) for name, wanted in requirements.items()}

    found: dict[str, Callable[[], Finding]] = {"Python": _python, "polyfeed": _polyfeed}
    found |= libraries(installation.requirements())
    found |= {extra: functools.partial(_extra, extra) for extra in _EXTRAS if installation.requirements(extra)}
    found |= {"GPU": _gpu, "device front end": _device_front_end, "libsndfile": _libsndfile}
    found |= {"kernel": _kernel, "kernel cache": _kernel_cache, "index cache": _index_cache}
    if find_spec("fairseq") is None:
        return found | {"fairseq": _absent_fairseq}
    narrowed = {name: wanted for name, wanted in installation.requirements("fairseq").items() if name in found}
    found |= libraries(narrowed | _FAIRSEQ_NEEDS)
    return found | {"fairseq": _fairseq, "repairs": _repairs, "plugin": _plugin, "fairseq-train": _fairseq_train}


def main() -> None:
    """Prints a line of JSON for each probe that the arguments name."""
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print as they load
    os.environ.pop("POLYFEED_MASKS", None)  # it would replace the function that tells fairseq's versions apart
    _record_repairs()
    available = probes()
    for name in sys.argv[1:]:
        try:
            finding = available[name]()
        except Exception as error:
            finding = Finding(_describe(error), fault=True)
        print(json.dumps(asdict(finding)), file=results, flush=True)


def _describe(error: Exception) -> str:
    return " ".join([f"{type(error).__name__}:", *str(error).strip().splitlines()[:1]]).rstrip(".")


def _python() -> Finding:
    return Finding(f"{platform.python_version()} on {platform.system()} {platform.machine()}, {sys.executable}")


def _polyfeed() -> Finding:
    version, folder = installation.installed_version("polyfeed"), Path(__file__).parents[2]
    if version is None:
        return Finding(f"not installed, but run from {folder}", installation.how_to_reinstall_polyfeed(), fault=True)
    return Finding(f"{version} in {folder}")


def _library(name: str, requirement: str) -> Finding:
    version = installation.installed_version(name)
    if version is None:
        return Finding("not installed", installation.install_command(requirement), fault=True)
    if not installation.satisfies(version, requirement):
        return Finding(f"{version}, but {requirement} is needed", installation.install_command(requirement), fault=True)
    try:
        if module := _MODULES.get(name.lower(), name.lower().replace("-", "_")):
            import_module(module)
    except Exception as error:
        advice = installation.install_command("--force-reinstall", requirement)
        return Finding(f"{version} fails to import: {_describe(error)}", advice, fault=True)
    return Finding(version)


def _extra(extra: str) -> Finding:
    wanted = installation.requirements(extra)
    if not all(map(installation.installed_version, wanted)):
        return Finding("not installed; an optional extra", installation.install_command(*wanted.values()))
    found = {name: _library(name, requirement) for name, requirement in wanted.items()}
    for name, finding in found.items():
        if finding.fault:
            return Finding(f"{name} {finding.text}", finding.advice, fault=True)
    return Finding(", ".join(f"{name} {finding.text}" for name, finding in found.items()))


def _gpu() -> Finding:
    import torch

    toolkit = f"CUDA {torch.version.cuda}" if torch.version.cuda else torch.version.hip and f"ROCm {torch.version.hip}"
    if not toolkit:
        return Finding("none: this torch is a CPU build")
    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    cards = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    return Finding(f"{cards or 'none found'}; torch is built for {toolkit}")


def _device_front_end() -> Finding:
    import torch

    from polyfeed.audio.device import obstacle_to_triton

    obstacle = obstacle_to_triton(torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    return Finding(f"plain torch: {obstacle}" if obstacle else f"Triton {import_module('triton').__version__}")


def _libsndfile() -> Finding:
    import soundfile

    if "OPUS" not in soundfile.available_subtypes("OGG"):
        advice = installation.reinstall_command("--only-binary", ":all:", "soundfile")
        return Finding(f"{soundfile.__libsndfile_version__}, without Opus", advice, fault=True)
    return Finding(soundfile.__libsndfile_version__)


def _kernel() -> Finding:
    """Runs the fbank kernel, which every batch of audio goes through, against its plain NumPy version."""
    import numba
    import numpy as np
    from numba.core.registry import cpu_target

    if numba.config.DISABLE_JIT:
        return Finding("cannot run while NUMBA_DISABLE_JIT is set", "unset NUMBA_DISABLE_JIT", fault=True)
    from polyfeed.audio import LANES, FbankOptions, fast_fbank, plain_fbank

    _, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    halves = "NEON" if platform.machine() in ("aarch64", "arm64") else "SSE"
    avx = "one 512-bit AVX-512 register" if LANES == 16 else "one 256-bit AVX register"
    vectors = avx if "avx" in enabled else f"two 128-bit {halves} registers"
    text = f"compiled by numba for {cpu}: {LANES} lanes in {vectors}{', with FMA' * ('fma' in enabled)}"

    job = np.random.default_rng(0).standard_normal(4000, np.float32), 1000.0, FbankOptions(num_mel_bins=80)
    error = np.abs(fast_fbank(*job) - plain_fbank(*job)).max()
    if not error < _KERNEL_TOLERANCE:
        return Finding(f"{text}; its fbank is {error:.2g} from NumPy's", fault=True)
    return Finding(f"{text}; its fbank agrees with NumPy's")


def _kernel_cache() -> Finding:
    from polyfeed.audio import fbank_kernel

    # numba has already tried to write there. Without the JIT, a kernel is a plain function.
    stats = getattr(fbank_kernel, "stats", None)
    if stats is None:
        return Finding("unused")
    if stats.cache_path is None:
        return Finding("none is writable, so each process compiles again", "set NUMBA_CACHE_DIR to a writable folder")
    return Finding(f"{stats.cache_path}, writable")


def _index_cache() -> Finding:
    from polyfeed.common import cache_folder

    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return Finding(f"{folder} is not writable, so each run indexes again", "set POLYFEED_CACHE to a folder that is")
    return Finding(f"{folder}, writable")


def _absent_fairseq() -> Finding:
    return Finding("not installed; training and the demo need it", installation.how_to_get_fairseq())


def _fairseq() -> Finding:
    try:
        fairseq = import_module("fairseq")
        data_utils = import_module("fairseq.data.data_utils")
    except Exception as error:
        usable = sys.version_info[:2] <= installation.NEWEST_PYTHON_FOR_FAIRSEQ
        advice = _how_to_get_repairs() if usable and not _applied else installation.how_to_get_fairseq()
        return Finding(f"fails to import: {_describe(error)}", advice, fault=True)
    is_main = "num_mask_ver" in inspect.signature(data_utils.compute_mask_indices).parameters  # both say 0.12.2
    return Finding(f"{fairseq.__version__}, {'git main' if is_main else 'the release'}, in {fairseq.__path__[0]}")


_applied: set[str] = set()


def _record_repairs() -> None:
    """Wraps each repair so that ``_applied`` records those that the import hook really runs."""
    from polyfeed_repairs.repairs import REPAIRS

    def recording(name: str, repair: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(repair)
        def record(module: Any) -> Any:
            _applied.add(name)
            return repair(module)

        return record

    REPAIRS.update({name: recording(name, repair) for name, repair in REPAIRS.items()})


def _repairs_are_turned_off() -> bool:
    return os.environ.get("POLYFEED_NO_REPAIRS", "0") not in ("", "0")


def _how_to_get_repairs() -> str:
    return "unset POLYFEED_NO_REPAIRS" if _repairs_are_turned_off() else installation.how_to_reinstall_polyfeed()


def _repairs() -> Finding:
    from polyfeed_repairs.repairs import REPAIRS

    details = []
    for name, repair in REPAIRS.items():
        state = " ".join((repair.__doc__ or repair.__name__).replace("``", "").split())
        try:
            import_module(name)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue  # a module of another fairseq
            state = f"not loaded, {_describe(error)}"
        else:
            state = state if name in _applied else "not active"
        details.append(f"{name}: {state}")
    if _applied:
        return Finding(f"{len(_applied)} of {len(details)} active", details=details)
    if _repairs_are_turned_off():
        return Finding("none active: POLYFEED_NO_REPAIRS is set", _how_to_get_repairs())
    return Finding("none active: Python did not run polyfeed_repairs.pth", _how_to_get_repairs(), fault=True)


def _plugin() -> Finding:
    return Finding(f"loads from {import_module('fairseq_user_dir').__path__[0]}")


def _fairseq_train() -> Finding:
    """Checks that the fairseq-train on the PATH is this environment's, since another may lack polyfeed."""
    own, found = Path(sys.executable).with_name("fairseq-train"), shutil.which("fairseq-train")
    if own.exists() and not (found and own.samefile(found)):
        return Finding(f"the PATH has {found or 'none'}, not {own}", "activate this environment")
    return Finding(found or "not on the PATH")
