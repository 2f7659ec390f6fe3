"""A streaming speaker verifier for small devices. See docs/python.md.

Exports are imported on first access, so that commands which need neither numpy nor numba do not load them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgeverify.api.clips import Match as Match
    from edgeverify.api.clips import extract_embedding as extract_embedding
    from edgeverify.api.clips import identify as identify
    from edgeverify.api.store import SpeakerStore as SpeakerStore
    from edgeverify.api.voiceprints import enroll as enroll
    from edgeverify.api.voiceprints import export_voiceprint as export_voiceprint
    from edgeverify.api.voiceprints import import_voiceprint as import_voiceprint
    from edgeverify.audio.files import read_audio as read_audio
    from edgeverify.common.errors import EdgeVerifyError as EdgeVerifyError
    from edgeverify.common.errors import StaleVoiceprintError as StaleVoiceprintError
    from edgeverify.model.model import Model as Model
    from edgeverify.model.voiceprint import Voiceprint as Voiceprint
    from edgeverify.schema.events import Decision as Decision
    from edgeverify.schema.events import Progress as Progress
    from edgeverify.schema.events import Reason as Reason
    from edgeverify.schema.events import Started as Started
    from edgeverify.schema.prompts import new_prompt as new_prompt
    from edgeverify.schema.takes import Take as Take
    from edgeverify.storage.model_files import load_model as load_model
    from edgeverify.verification.replay_history import ReplayHistory as ReplayHistory
    from edgeverify.verification.verifier import Verifier as Verifier

_MODULE_BY_EXPORT = {
    "Decision": "schema.events",
    "EdgeVerifyError": "common.errors",
    "Match": "api.clips",
    "Model": "model.model",
    "Progress": "schema.events",
    "Reason": "schema.events",
    "ReplayHistory": "verification.replay_history",
    "SpeakerStore": "api.store",
    "StaleVoiceprintError": "common.errors",
    "Started": "schema.events",
    "Take": "schema.takes",
    "Verifier": "verification.verifier",
    "Voiceprint": "model.voiceprint",
    "enroll": "api.voiceprints",
    "export_voiceprint": "api.voiceprints",
    "extract_embedding": "api.clips",
    "identify": "api.clips",
    "import_voiceprint": "api.voiceprints",
    "load_model": "storage.model_files",
    "new_prompt": "schema.prompts",
    "read_audio": "audio.files",
}

if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelled name
    __all__ = list(_MODULE_BY_EXPORT)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_EXPORT:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULE_BY_EXPORT]
