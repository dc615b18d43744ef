"""One test for each repair. Real ranks, in the files beside this one, test DDP and gathering on the CPU, and
``test_user_dir.py`` the spellings of a path."""

import argparse
import importlib.util
import inspect
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, run, set_up_task


def test_other_programs_load_and_see_nothing_even_with_a_newer_hydra(tmp_path):
    (tmp_path / "hydra").mkdir()
    (tmp_path / "hydra/__init__.py").write_text("__version__ = '1.3.2'")
    (tmp_path / "hydra/conf.py").touch()
    script = """
import sys
print(sorted(name for name in sys.modules if name.startswith(("polyfeed", "fairseq", "torch", "numpy"))))
import hydra.conf
print("polyfeed_repairs.repairs" in sys.modules)
"""
    assert run("python", "-c", script, cwd=tmp_path).splitlines() == ["['polyfeed_repairs']", "False"]


def test_the_hook_does_not_slow_every_start_by_importing_typing():
    """Without the site's .pth files, since those of other packages may import it."""
    script = "import sys, polyfeed_repairs; polyfeed_repairs.install(); print('typing' in sys.modules)"
    assert run("python", "-S", "-c", script, cwd=ROOT).strip() == "False"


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


def test_a_module_of_fairseq_main_cannot_turn_on_the_debug_log(tmp_path):
    (tmp_path / "wav2vec2_classification.py").write_text("import logging; logging.basicConfig(level=logging.DEBUG)")
    script = """
import importlib.util, logging
from polyfeed_repairs.repairs import find_repaired
spec = find_repaired("fairseq.models.wav2vec.wav2vec2_classification", ["."])
spec.loader.exec_module(importlib.util.module_from_spec(spec))
print(logging.root.handlers, logging.root.level, logging.basicConfig.__module__)
"""
    assert run("python", "-c", script, cwd=tmp_path).strip() == "[] 30 logging"


def test_numpy_aliases_are_local():
    from fairseq.data import data_utils
    from fairseq.modules import dynamic_crf_layer

    np.random.seed(0)
    assert data_utils.np.int is int
    # On fairseq main, no_overlap goes on to call a method that its generator never had.
    if "num_mask_ver" not in inspect.signature(data_utils.compute_mask_indices).parameters:
        assert data_utils.compute_mask_indices((2, 100), None, 0.3, 5, no_overlap=True).any()
    assert dynamic_crf_layer.np.float("inf") == np.inf and not hasattr(np, "float")


def test_checkpoints_load_and_the_protection_stays_on(tmp_path):
    from fairseq import checkpoint_utils

    torch.save({"args": argparse.Namespace(size=1)}, tmp_path / "plain.pt")
    assert torch.load(tmp_path / "plain.pt")["args"].size == 1
    torch.save({"args": Path("an object of any other class")}, tmp_path / "other.pt")
    with pytest.raises(pickle.UnpicklingError):
        torch.load(tmp_path / "other.pt")
    if "weights_only=False" not in inspect.getsource(checkpoint_utils):  # fairseq main turns it off for itself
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


def test_torchruns_ranks_join_up_without_a_gpu(monkeypatch):
    from fairseq.dataclass.configs import DistributedTrainingConfig
    from fairseq.distributed import utils
    from omegaconf import OmegaConf

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    alone, launched = (
        OmegaConf.structured(DistributedTrainingConfig(distributed_world_size=1, tpu=False)) for _ in "12"
    )
    utils.infer_init_method(alone)
    assert alone.distributed_init_method is None
    for name, value in {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "WORLD_SIZE": "3", "RANK": "2"}.items():
        monkeypatch.setenv(name, value)
    utils.infer_init_method(launched)
    assert (launched.distributed_init_method, launched.distributed_no_spawn) == ("env://", True)
    assert (launched.distributed_rank, launched.distributed_world_size, launched.device_id) == (2, 3, 0)


def test_fairseq_loads_without_torchscript_and_does_not_bring_it_back():
    script = """
import torch
vars(torch.jit).pop("script", None)
from fairseq.models.model_utils import fill_tensors
filled = fill_tensors(torch.zeros(2, 1), torch.tensor([False, True]), torch.ones(1, 1), 9)
print(filled.tolist(), hasattr(torch.jit, "script"))
"""
    assert run("python", "-c", script).splitlines()[-1] == "[[0.0], [1.0]] False"
