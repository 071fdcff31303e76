# Needs Python 3.11+ and make. Each target installs whatever else it needs, without root.

PYTHON ?= python3
VENV = .venv
BIN = $(VENV)/bin
UPN = $(BIN)/upn
WORKERS = 2
OUT = build/verilog
# Not torch: which of its builds suits a machine is for pip to say.
LOCKED_EXTRAS = chakra cluster dev

# $(call option,--flag,VALUE) is nothing when VALUE is empty.
option = $(if $(2),$(1) '$(subst ','\'',$(2))')
SWITCH = $(call option,--config,$(CONFIG)) $(call option,--ports,$(PORTS)) $(call option,--width,$(WIDTH))

.PHONY: help demo test test-install test-netlist test-matrix test-phy test-release test-torch verilog regress nightly formal mutation arithmetic faults soak lint format docs figures lock setup clean venv venv-dev

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: venv ## All-reduce real gradients on the 8-port RTL, over noisy links
	$(UPN) run all-reduce --input examples/data/gradients-8x16384-bf16.safetensors --ber 1e-5

test: venv-dev setup ## Run the tests [ARGS= for pytest]
	@$(UPN) doctor >/dev/null
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

test-install: venv-dev setup ## Install a wheel and a git URL into clean environments, and run them
	$(BIN)/pytest -m install tests/test_install.py $(ARGS)

test-netlist: venv-dev setup ## Run the plain-Verilog bench on a synthesised gate netlist
	$(BIN)/pytest -m netlist tests/export $(ARGS)

test-matrix: venv-dev setup ## Test more switch builds: every type at two widths, the presets' rates, an assembled switch; large models
	$(BIN)/pytest -m matrix tests $(ARGS)

test-phy: venv-dev setup ## Run the RTL engine and the Verilog bench through each PHY
	$(BIN)/pytest -m phy tests/engine tests/export tests/rtl $(ARGS)

test-release: venv-dev setup ## Check the whole released interface, with the JSON keys of the slow commands
	$(BIN)/pytest -m 'release or not release' tests/release $(ARGS)

test-torch: venv-dev setup ## Install torch, test its backend, and train a transformer through the RTL
	@$(PYTHON) scripts/bootstrap.py $(VENV) dev torch
	$(BIN)/pytest -m torch tests/torch $(ARGS)

verilog: venv ## Write the switch's Verilog [OUT=build/verilog CONFIG= PORTS= WIDTH=]
	$(strip $(UPN) generate $(call option,--out,$(OUT)) $(SWITCH))

regress: venv ## Run the pyuvm regression [SUITE= TEST= SIM=verilator|icarus SEED= WAVES=1]
	$(strip $(UPN) regress $(call option,--suite,$(SUITE)) $(call option,--test,$(TEST)) \
		$(call option,--sim,$(SIM)) $(call option,--seed,$(SEED)) $(if $(filter-out 0,$(WAVES)),--waves))

nightly: venv ## Run every bench test in every variant, against the coverage targets [SIM= SEED= ARGS=]
formal: venv ## Prove the link, the crossbar and the slots at small sizes
mutation: venv ## Put faults into each block, and count those that its tests notice [SEED= ARGS=]
arithmetic: venv ## Sweep the RTL's arithmetic against exact references
faults: venv ## Run collectives under link, plane and rank faults
soak: venv ## Run the link for long, with noise and resets
nightly formal mutation arithmetic faults soak:
	$(strip $(UPN) regress --suite $(subst soak,link,$@) --out build/$@ $(call option,--sim,$(SIM)) \
		$(call option,--seed,$(SEED)) $(ARGS))

lint: venv-dev ## Check style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: venv-dev ## Format the Python sources
	$(BIN)/ruff format .

docs: venv ## Rewrite the tables of docs/registers.md
	$(BIN)/python -m upn512.export.register_tables docs/registers.md

figures: venv setup ## Measure the manual's tables and plots again [ARGS='PART ...' or --list]
	$(BIN)/python scripts/figures.py $(ARGS)

lock: ## Rewrite requirements.lock from pyproject.toml [ARGS=--upgrade]
	@test -x $(BIN)/uv || $(MAKE) venv-dev
	$(BIN)/uv pip compile pyproject.toml $(LOCKED_EXTRAS:%=--extra %) --universal --python $(BIN)/python --python-version 3.11 \
		--quiet --custom-compile-command 'make lock' --no-annotate --output-file requirements.lock $(ARGS)

setup: venv ## Install the Python packages and the EDA tools
	@$(UPN) setup

clean: ## Delete build/, dist/ and the checkers' caches
	rm -rf build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find cli hdl scripts sim tests verif -name __pycache__ -prune -exec rm -rf {} +

venv:
	@$(PYTHON) scripts/bootstrap.py $(VENV)

venv-dev:
	@$(PYTHON) scripts/bootstrap.py $(VENV) dev
