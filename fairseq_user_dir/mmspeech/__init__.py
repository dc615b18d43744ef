"""MMSpeech (Zhou et al., 2022): the task, a reference model and its criterion.

OFA uses the same names. A criterion that a user dir has registered first stands; a task must not be there.
"""

import importlib

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.tasks import TASK_REGISTRY

_TASK, _CRITERION = "unify_speech_text_task", "speech_pretrain_loss"

if _TASK in TASK_REGISTRY and not TASK_REGISTRY[_TASK].__module__.startswith(__name__):
    # fairseq main would keep the first without a word.
    raise ImportError(f"{TASK_REGISTRY[_TASK].__module__} has registered {_TASK}; to use polyfeed's, do not import it")

importlib.import_module(f"{__name__}.task")
importlib.import_module(f"{__name__}.model")
if _CRITERION not in CRITERION_REGISTRY:
    importlib.import_module(f"{__name__}.criterion")
