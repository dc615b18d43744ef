"""One test for each repair. Real ranks, in the files beside this one, test DDP and gathering on the CPU."""

import argparse
import importlib.util
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, run, set_up_task

IMPORT_PLUGIN = "import argparse, fairseq.utils; fairseq.utils.import_user_module(argparse.Namespace(user_dir={!r}))"


def test_other_programs_load_and_see_nothing_even_with_a_newer_hydra(tmp_path):
    (tmp_path / "hydra").mkdir()
    (tmp_path / "hydra/__init__.py").write_text("__version__ = '1.3.2'")
    (tmp_path / "hydra/conf.py").touch()
    script = """
import sys
print(sorted(name for name in sys.modules if name.startswith(("polyfeed", "fairseq", "torch", "numpy", "typing"))))
import hydra.conf
print("polyfeed_repairs.repairs" in sys.modules)
"""
    assert run("python", "-c", script, cwd=tmp_path).splitlines() == ["['polyfeed_repairs']", "False"]


def test_the_core_works_without_loading_fairseq(tmp_path):
    script = (
        "import sys, polyfeed.cli, polyfeed.speech.stages, polyfeed.loading.loader; print('fairseq' in sys.modules)"
    )
    assert run("python", "-c", script, cwd=tmp_path).strip() == "False"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="this Python takes fairseq's defaults as they are")
def test_configs_load_only_with_the_repairs_which_can_be_turned_off():
    assert "mutable default" in run("python", "-c", "import fairseq", succeeds=False, POLYFEED_NO_REPAIRS="1")
    script = "import fairseq, dataclasses; print(dataclasses.dataclass.__module__)"
    assert run("python", "-c", script).splitlines()[-1] == "dataclasses"


def test_hydra_finds_its_plugins_without_find_module():
    script = """
import importlib.machinery as machinery
if hasattr(machinery.FileFinder, "find_module"):
    del machinery.FileFinder.find_module
import fairseq
from hydra.core.plugins import Plugins
print([plugin.__name__ for plugin in Plugins.instance().discover()])
"""
    assert "BasicLauncher" in run("python", "-c", script)


def test_numpy_aliases_are_local():
    from fairseq.data import data_utils
    from fairseq.modules import dynamic_crf_layer

    np.random.seed(0)
    assert data_utils.compute_mask_indices((2, 100), None, 0.3, 5, no_overlap=True).any()
    assert dynamic_crf_layer.np.float("inf") == np.inf and not hasattr(np, "float")


def test_checkpoints_load_and_the_protection_stays_on(tmp_path):
    from fairseq import checkpoint_utils

    torch.save({"args": argparse.Namespace(size=1)}, tmp_path / "plain.pt")
    assert torch.load(tmp_path / "plain.pt")["args"].size == 1
    torch.save({"args": Path("an object of any other class")}, tmp_path / "other.pt")
    with pytest.raises(pickle.UnpicklingError):
        checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "other.pt"))


def test_only_the_broadcast_between_ranks_loads_in_full():
    from fairseq.distributed import utils
    from omegaconf import OmegaConf

    torch.save(OmegaConf.create({"size": 1}), message := io.BytesIO())
    assert utils.torch.load(io.BytesIO(message.getvalue())).size == 1
    with pytest.raises(pickle.UnpicklingError):
        torch.load(io.BytesIO(message.getvalue()))


@pytest.mark.skipif(importlib.util.find_spec("torch_xla") is not None, reason="with torch_xla, fairseq's rule stands")
def test_bf16_does_not_ask_for_a_tpu(corpus):
    _, cfg = set_up_task(*corpus.flags, "--bf16")
    assert cfg.common.bf16 and not cfg.common.tpu and not cfg.distributed_training.tpu


def test_the_user_dir_by_name_and_then_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(ROOT)
    imports = [IMPORT_PLUGIN.format(path) for path in ("fairseq_user_dir", "link/fairseq_user_dir")]
    script = "; ".join([*imports, "print('unify_speech_text_task' in fairseq.tasks.TASK_REGISTRY)"])
    assert run("python", "-c", script, cwd=tmp_path).splitlines()[-1] == "True"
