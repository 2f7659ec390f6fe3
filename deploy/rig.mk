# Tests in a container or an emulator, too slow for CI. docs/pi-setup.md lists their requirements and checks.
RIG ?= build/rig
CAMPPLUS ?= build/campplus.onnx

.PHONY: rig-systemd rig-gpio rig-aarch64

rig-systemd: $(RIG)/container/.done
	deploy/rig/container.sh $(<D)

rig-gpio: $(RIG)/arm64/.done
	deploy/rig/vm.sh $(<D)

# The numba cache is cleared because a cached kernel's assembly cannot be inspected.
rig-aarch64: $(RIG)/arm64/.done $(CAMPPLUS) $(TOOLS)
	rm -rf $(<D)/var/cache/edgeverify
	deploy/rig/arm64-python.sh $(<D) deploy/rig/aarch64.py $(RIG)/assembly
	$(PYTHON) deploy/rig/second_pass.py $(CAMPPLUS) >$(RIG)/native-decisions.txt
	deploy/rig/arm64-python.sh $(<D) deploy/rig/second_pass.py $(CAMPPLUS) >$(RIG)/aarch64-decisions.txt
	diff $(RIG)/native-decisions.txt $(RIG)/aarch64-decisions.txt

$(RIG)/%/.done: deploy/rig/%-root.sh pyproject.toml
	$< $(@D)
