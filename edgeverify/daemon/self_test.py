"""Checks that this installation can serve the stored profiles. The installer runs it before activating an upgrade."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.daemon.access_list import AccessList
from edgeverify.daemon.config import DaemonConfig
from edgeverify.daemon.startup import load_dependencies
from edgeverify.door.machine import DoorPolicy
from edgeverify.hardware.clock import get_trusted_time
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.events import Decision
from edgeverify.schema.modes import MODE_CONFIGS
from edgeverify.schema.profiles import Profile
from edgeverify.schema.takes import Take
from edgeverify.service.voiceprint_cache import VoiceprintCache, decode_takes
from edgeverify.service.warm_up import compile_kernels
from edgeverify.storage.profiles import CorruptProfileError, ProfileStore
from edgeverify.verification.verifier import Verifier


def run_self_test(config_path: Path, state_directory: Path) -> Iterator[str]:
    """Verify each profile against its own takes, at the configured rates and `llr_only`, and yield a line for each.

    Raises EdgeVerifyError if the configuration or the model is invalid. A problem with one profile is only reported:
    a failed test would keep the previous release running, with its weaker checks.
    """
    config, model, _ = load_dependencies(config_path, state_directory)
    compile_kernels(model)
    store = ProfileStore(state_directory)
    access_list = AccessList(VoiceprintCache(store, model), config.policy.required_modes, get_trusted_time)
    profiles, problems = store.read_all_profiles()
    yield from problems
    for profile in profiles:
        try:
            yield _test_profile(profile, access_list, config)
        except (CorruptProfileError, UnsafeEnrollmentError) as error:
            yield str(error)
        except Exception as error:
            yield f"{profile.name} could not be tested: {error}"


def _test_profile(profile: Profile, access_list: AccessList, config: DaemonConfig) -> str:
    voiceprint = access_list.voiceprint_cache.load_voiceprint(profile)
    if reason := access_list.get_denial_reason(profile):
        return f"{profile.name} cannot open the door: {reason}"
    takes = _select_test_takes(decode_takes(profile, access_list.store.read_flac_files(profile)), config.policy)
    model = access_list.voiceprint_cache.model
    if takes and not any(_is_take_accepted(model, voiceprint, take, config) for take in takes):
        return f"{profile.name} is not accepted on their own takes with these [door] settings: enroll again"
    return f"{profile.name} can open the door"


def _select_test_takes(takes: Sequence[Take], policy: DoorPolicy) -> list[Take]:
    """Return the takes that are complete attempts, restricted to the door's modes if there are any in those."""
    complete_takes = [take for take in takes if not MODE_CONFIGS[take.mode].requires_prompt]
    return [take for take in complete_takes if take.mode in policy.required_modes] or complete_takes


def _is_take_accepted(model: Model, voiceprint: Voiceprint, take: Take, config: DaemonConfig) -> bool:
    verifier = Verifier(
        model,
        [voiceprint],
        take.mode,
        false_accept_rate=config.policy.get_false_accept_rate(take.mode),
        llr_only=config.door.llr_only,
    )
    events = verifier.feed(take.samples) + verifier.finish()
    return any(isinstance(event, Decision) and event.accepted for event in events)
