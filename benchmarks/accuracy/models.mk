# Rebuilding the shipped models, and measuring them. docs/accuracy.md describes the sets.
SHARED ?= ../shared
SETS ?= build/sets
EDGEVERIFY := $(VENV)/bin/edgeverify
TRAIN := $(SHARED)/speech/train
TRAINING := $(TRAIN)/speech --rooms $(TRAIN)/rooms --noise $(TRAIN)/noise --events $(TRAIN)/events \
	--exclude models/held-out-speakers.txt --replace
TEACHER_REVISION := e37978b90ca9030d5170a5c07aadb050351a65bb
CHANNELS := clean door street fixed telephone muffled clipped
CORPUS_SETS := $(foreach kind,free months digits,$(addprefix $(kind)-,$(CHANNELS))) emotion-clean \
	$(foreach kind,phrase challenge,$(kind)-clean $(kind)-door $(kind)-street) passphrase-clean passphrase-street

.PHONY: models calibrations bench-accuracy accuracy-baseline

models: $(SETS)/.done
	$(PYTHON) -m pip install --quiet --editable '.[train]'
	$(VENV)/bin/hf download openai/whisper-base config.json preprocessor_config.json model.safetensors \
		--revision $(TEACHER_REVISION) --local-dir build/whisper-base
	$(EDGEVERIFY) train $(TRAINING) --teacher build/whisper-base --out models/default
	$(EDGEVERIFY) train $(TRAINING) --out models/classic --recipe classic --networks-from default
	$(MAKE) calibrations

calibrations: $(SETS)/.done
	rm -rf $(SETS)/scored
	$(PYTHON) benchmarks/accuracy/calibrate.py $(SETS)

bench-accuracy: $(SETS)/.done $(PEERS)/sherpa-onnx/.done
	$(PYTHON) benchmarks/accuracy/tables.py $(SHARED) $(SETS)
	$(PYTHON) benchmarks/accuracy/listening.py $(SHARED) $(SETS)
	$(PYTHON) benchmarks/accuracy/same_session.py $(SHARED)
	$(PYTHON) benchmarks/accuracy/enrollment_checks.py $(SETS) $(SHARED)/speech
	EDGEVERIFY_STATE=$(SETS)/state $(PYTHON) benchmarks/accuracy/identification.py campplus $(SETS)/free-clean
	EDGEVERIFY_STATE=$(SETS)/state $(PYTHON) benchmarks/accuracy/identification.py campplus --stride 2 \
		$(addprefix $(SETS)/,free-fixed emotion-clean free-telephone)
	$(PYTHON) benchmarks/accuracy/identification.py default $(SETS)/free-clean --stride 2
	$(PEERS)/sherpa-onnx/bin/python benchmarks/accuracy/sherpa_onnx_rates.py build/campplus.onnx $(SETS)/months-street

# Records benchmarks/accuracy/baseline.json, which the accuracy regression test compares against.
accuracy-baseline: $(TOOLS)
	$(PYTHON) -m tests.evaluation.accuracy_baseline

$(SETS)/.done: | $(RUNTIME) build/campplus.onnx
	$(PYTHON) -m pip install --quiet --editable '.[onnx]' scipy
	$(EDGEVERIFY) model install campplus --file build/campplus.onnx --state $(SETS)/state
	$(PYTHON) $(SHARED)/make_trials.py $(SHARED)/speech/dev $(SETS) $(CORPUS_SETS)
	$(PYTHON) -B benchmarks/accuracy/more_sets.py $(SHARED) $(SETS)
	@touch $@
