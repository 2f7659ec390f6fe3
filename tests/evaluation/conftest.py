from tests.evaluation.trial_sets import free_set_directory, librispeech_directory

__all__ = ["free_set_directory", "librispeech_directory"]
