# Benchmarks that are too slow for CI. docs/speed.md and docs/security.md give their requirements and results.
CORPUS ?= ../shared/speech/dev
PEERS ?= build/peers
CORE ?= 0
SINGLE_CORE_PYTHON := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 taskset -c $(CORE) $(PYTHON)

.PHONY: bench-peers bench-kaldi bench-sherpa-onnx bench-commands bench-python bench-wyoming bench-idle
.PHONY: bench-door bench-enrollment bench-replay bench-soak

bench-peers: bench-kaldi bench-sherpa-onnx

bench-kaldi: $(RUNTIME) $(PEERS)/kaldi/.done
	$(SINGLE_CORE_PYTHON) benchmarks/compare_kaldi.py $(CORPUS) $(PEERS)/kaldi

bench-sherpa-onnx: $(TOOLS) $(PEERS)/sherpa-onnx/.done build/campplus.onnx
	$(SINGLE_CORE_PYTHON) benchmarks/compare_sherpa_onnx.py $(CORPUS) $(PEERS)/sherpa-onnx build/campplus.onnx

bench-commands: $(RUNTIME)
	$(SINGLE_CORE_PYTHON) benchmarks/commands.py $(CORPUS)

# Needs `model install campplus`.
bench-python: $(RUNTIME)
	$(SINGLE_CORE_PYTHON) benchmarks/python_interface.py $(CORPUS) default campplus

bench-wyoming: $(TOOLS) build/campplus.onnx
	$(PYTHON) -m benchmarks.wyoming_latency $(CORPUS) build/campplus.onnx

bench-idle: $(RUNTIME)
	$(PYTHON) benchmarks/idle_daemon.py

# A corpus of links for each group of speakers, with street noise.
DOOR_CORPORA := build/door-corpora/words/arabic build/door-corpora/digits

$(DOOR_CORPORA): build/door-corpora/%:
	mkdir -p $@/words
	ln -sfn $(abspath $(CORPUS))/rooms $@/rooms
	ln -sfn $(abspath $(CORPUS))/street $@/noise
	ln -sfn $(abspath $(CORPUS))/$* $@/words/arabic

# Needs `model install campplus`.
bench-door: $(RUNTIME) $(DOOR_CORPORA)
	for corpus in $(DOOR_CORPORA); do \
		$(SINGLE_CORE_PYTHON) benchmarks/end_to_end.py $$corpus --model campplus --households 5 --days 1 --attacks 1 || exit; \
	done

bench-enrollment: $(RUNTIME) $(DOOR_CORPORA)
	for corpus in $(DOOR_CORPORA); do \
		$(SINGLE_CORE_PYTHON) benchmarks/enrollment_simulation.py $$corpus || exit; \
	done

bench-replay:
	$(MAKE) $(SETS)/.done
	$(PYTHON) $(SHARED)/make_trials.py $(SHARED)/speech/dev $(SETS) passphrase-door
	for partition in "" --held-out; do \
		$(PYTHON) benchmarks/accuracy/replay.py $(SHARED) $$partition && \
		$(PYTHON) benchmarks/accuracy/replay_playback.py $(SHARED) $(addprefix $(SETS)/passphrase-,clean door street) $$partition || exit; \
		for model in campplus default; do \
			$(PYTHON) benchmarks/accuracy/replay_end_to_end.py $(SHARED) $(SETS) --model $$model --state $(SETS)/state $$partition || exit; \
		done; \
	done
	$(SINGLE_CORE_PYTHON) benchmarks/replay_cost.py

bench-soak: $(TOOLS) build/campplus.onnx
	$(SINGLE_CORE_PYTHON) benchmarks/soak.py $(CORPUS) --model-file build/campplus.onnx

$(PEERS)/kaldi/.done:
	micromamba create -y -p $(abspath $(@D)) -c conda-forge 'kaldi=5.5.1172=cpu*'
	@touch $@

# Only the model file of silero-vad is used, so its dependency on PyTorch is skipped.
$(PEERS)/sherpa-onnx/.done:
	$(SYSTEM_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet sherpa-onnx==2.0.4 numpy soundfile
	$(@D)/bin/pip install --quiet --no-deps silero-vad==6.3
	@touch $@
