"""Write the shipped calibrations: calibrate.py SETS [SYSTEM[:MODE] ...]

It is `edgeverify calibrate --bundle` on the sets of `scored_sets.py`. `campplus` must come after `default`.
"""

import sys
from pathlib import Path

from scored_sets import SYSTEMS, get_base_text, list_calibration_sets, score_set

from edgeverify.evaluation.calibration import fit_calibration, select_all_trials
from edgeverify.schema.modes import MODES
from edgeverify.storage.calibration_files import read_model_calibration, write_model_calibration
from edgeverify.storage.model_files import CALIBRATION_FILE
from edgeverify.storage.model_paths import compute_model_hash, get_model_directory


def main():
    sets_directory = Path(sys.argv[1])
    for argument in sys.argv[2:] or SYSTEMS:
        system, _, selected_mode = argument.partition(":")
        model_name, llr_only = SYSTEMS[system]
        path = get_model_directory(model_name) / CALIBRATION_FILE
        calibration = read_model_calibration(path, compute_model_hash(model_name, sets_directory / "state"))
        for mode in [selected_mode] if selected_mode else MODES:
            scored_sets = [score_set(sets_directory, name, system) for name in list_calibration_sets(system, mode)]
            mode_calibration = fit_calibration(
                list(map(select_all_trials, scored_sets)), base_text=get_base_text(system, mode)
            )
            calibration.get_modes(llr_only)[mode] = mode_calibration
            print(f"{system}, {mode}: accepts from {mode_calibration.get_accept_threshold():.2f}", flush=True)
        write_model_calibration(path, calibration)


if __name__ == "__main__":
    main()
