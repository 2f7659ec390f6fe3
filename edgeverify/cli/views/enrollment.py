"""The prompts, progress bars and results of an enrollment."""

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from edgeverify.cli.views.charts import render_gauge, render_level_gauge
from edgeverify.cli.views.report import format_decision, format_profile, format_prompt, print_warnings
from edgeverify.schema.enrollment_events import TakeProgress, TakePrompt, TakeRejected
from edgeverify.schema.events import Decision
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.requests import EnrollmentEvent, EnrollmentResult
from edgeverify.schema.takes import RECOMMENDED_FREE_SPEECH_SECONDS

_GAUGE_WIDTH = 20
_READING_PASSAGE = (
    "The path to our house runs uphill past a bakery, a yellow bridge and three old chestnut trees. In June the "
    "garden is noisy with birds, and by November thick fog usually hides the whole valley. Whoever gets home first "
    "puts the kettle on, feeds the cat and looks through the mail. Friends who visit often ask why we chose such a "
    "quiet place. I tell them to join us for a walk on a sharp, clear evening, and then judge for themselves."
)
_INSTRUCTIONS: dict[Mode, str] = {
    "free": f"Talk in your everyday voice for {RECOMMENDED_FREE_SPEECH_SECONDS:g} seconds. Say anything, or read this:"
    f"\n\n{textwrap.fill(_READING_PASSAGE, 76, initial_indent='  ', subsequent_indent='  ')}\n",
    "phrase": "Choose a passphrase of three to five words, in any language.\nSay it alike each time, then pause.",
    "challenge": "Say each digit as it appears, in the language that you will use at the door.",
}
_GROUP_INSTRUCTION = "Now five at a time, at your usual pace."


def show_enrollment_result(result: EnrollmentResult) -> None:
    """Print the stored profile, and any warnings on standard error."""
    print_warnings(*result.warnings)
    print(f"Enrolled {format_profile(result.profile)}")
    if result.profile.problem:
        print_warnings(result.profile.problem)


def show_enrollment_session(events: Iterable[EnrollmentEvent]) -> None:
    """Print the prompts in `events`. On a terminal, a level bar and a progress bar stay below them."""
    instructed_modes = set()
    with Live(console=Console(), auto_refresh=False, transient=True) as display:
        for event in events:
            display.update(_render_progress(event) if isinstance(event, TakeProgress) else "", refresh=True)
            match event:
                case TakePrompt(is_trial=True):
                    print(f"Now try it. {format_prompt(event.mode, event.digits)}")
                case TakePrompt():
                    if event.mode not in instructed_modes:
                        print(_INSTRUCTIONS[event.mode])
                    if event.is_first_group:
                        print(_GROUP_INSTRUCTION)
                    print(_format_take_prompt(event))
                    instructed_modes.add(event.mode)
                case TakeRejected():
                    print(f"Once more: {event.problem}")
                case EnrollmentResult():
                    show_enrollment_result(event)
                case Decision():
                    print(format_decision(event))
                    if not event.accepted:
                        print("The profile is stored. Try `edgeverify verify`, and `enroll --add` if that fails too.")


def _format_take_prompt(prompt: TakePrompt) -> str:
    if MODE_CONFIGS[prompt.mode].is_text_dependent:
        return f"[{prompt.take_number}/{prompt.take_count}] {format_prompt(prompt.mode, prompt.digits)}"
    return "Speak now." if prompt.take_number == 1 else "Keep talking."


def _render_progress(progress: TakeProgress) -> Text:
    level_bar = render_level_gauge(progress.level_dbfs, progress.is_speech, _GAUGE_WIDTH)
    progress_bar = render_gauge(progress.completed_fraction, _GAUGE_WIDTH, "cyan")
    return Text.assemble("Level ", level_bar, "   ", progress_bar, f" {progress.completed_fraction:4.0%}")
