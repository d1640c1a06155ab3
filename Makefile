# Every target sets up what it needs inside the checkout, in .venv/ and .tools/, without root.
# Keep this file within GNU Make 3.81, which macOS ships.

VENV := .venv/bin
TOOLS := .tools/bin
PROJECT := --editable '.[browser,grpc,mongodb,nkeys,postgres,zipkin]' --group dev
MCP_SERVERS := mcp-server-time mcp-server-git
NODE_PROGRAMS := conformance mcp-server-everything mcp-server-filesystem
AGENT_FRAMEWORK := openai-agents
FASTMCP := fastmcp httptools uvloop
SEARCH_PROGRAMS := mcp-server-chart mcp-server-github mcp-server-memory notion-mcp-server playwright-mcp
SEARCH_PACKAGES := mcp-server-baidu-maps 'mcp<2'

# Debian installs nats-server in /usr/sbin, which is not on an ordinary user's PATH.
# Recipes still spell out $(VENV)/, because Make 3.81 ignores this PATH for simple commands.
export PATH := $(CURDIR)/$(VENV):$(CURDIR)/$(TOOLS):$(PATH):/usr/sbin
# With this set, each of pytest's processes would compile every test file again.
unexport PYTHONDONTWRITEBYTECODE
export PIP_DISABLE_PIP_VERSION_CHECK := 1

INSTALLED := .venv/.installed
AIOHTTP := .tools/aiohttp/.installed
PINNED_BROKERS := $(TOOLS)/nats-server-oldest $(TOOLS)/nats-server-current
REAL_SERVERS := $(TOOLS)/node .tools/mcp-servers/.installed .tools/node/.installed
INTEROP_PROGRAMS := $(TOOLS)/jaeger-all-in-one $(TOOLS)/docker-compose $(REAL_SERVERS) \
	$(TOOLS)/pg_ctl $(TOOLS)/bwrap $(TOOLS)/prometheus $(TOOLS)/promtool $(TOOLS)/kustomize \
	$(TOOLS)/mongod .tools/agent-framework/.installed .tools/fastmcp/.installed

.PHONY: help demo test test-interop lint lint-console docs bench chaos pins stored-data clean broker

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: $(INSTALLED) broker ## Show pacing, a retry, a fallback and its trace
	$(VENV)/toolbus demo

test: $(INSTALLED) broker $(AIOHTTP) ## Run the tests; ARGS go to pytest
	@$(VENV)/python -m compileall -q -j 0 bus workers bridge cli
	$(VENV)/pytest -n 8 tests --ignore=tests/interop -m "not interop" $(ARGS)

test-interop: $(INSTALLED) broker $(AIOHTTP) $(PINNED_BROKERS) $(INTEROP_PROGRAMS) ## Test against other programs (needs micromamba and Chromium)
	$(VENV)/pytest tests -m interop $(ARGS)

lint: $(INSTALLED) ## Check style, types, import rules and declared dependencies
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy
	$(VENV)/lint-imports --no-logo
	$(VENV)/deptry bus workers bridge cli

lint-console: $(TOOLS)/biome ## Check the console's scripts and styles (needs micromamba)
	$(TOOLS)/biome check --error-on-warnings $(ARGS)

docs: $(INSTALLED) ## Bring the docs' reference tables up to date with the code
	$(VENV)/python scripts/reference.py

bench: $(INSTALLED) broker $(TOOLS)/nats-server-current $(REAL_SERVERS) .tools/search-servers/.installed .tools/fastmcp/.installed ## Run the benchmarks; see ARGS=--help
	$(VENV)/python -m benchmarks --chart docs/images/speed.svg $(ARGS)

chaos: $(INSTALLED) broker $(PINNED_BROKERS) ## Check the promises while processes are killed
	$(VENV)/python -m tests.chaos $(ARGS)

pins: $(TOOLS)/node ## Renew the pinned packages; each scripts/*/package.json is edited by hand
	scripts/pin.sh constraints.txt $(PROJECT)
	scripts/pin.sh scripts/mcp-servers.txt $(MCP_SERVERS)
	scripts/pin.sh scripts/agent-framework.txt $(AGENT_FRAMEWORK)
	scripts/pin.sh scripts/aiohttp.txt aiohttp
	scripts/pin.sh scripts/fastmcp.txt $(FASTMCP)
	scripts/pin.sh scripts/search-servers/constraints.txt $(SEARCH_PACKAGES)
	scripts/pin-node.sh scripts/node
	scripts/pin-node.sh scripts/search-servers

stored-data: $(INSTALLED) broker $(TOOLS)/nats-server-oldest ## Write the test archive of a stored format that is not released yet
	$(VENV)/python -m tests.stored

clean: ## Remove environments, fetched programs and caches
	rm -rf .venv .tools dist .hypothesis .*_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# Bytecode is compiled now: under PYTHONDONTWRITEBYTECODE every process would take seconds to start.
$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(VENV)/pip || scripts/create-venv.sh .venv
	$(VENV)/python -m pip install --quiet --compile --constraint constraints.txt $(PROJECT)
	@touch $@

broker:
	@command -v nats-server >/dev/null || scripts/fetch-nats-server.sh any $(TOOLS)/nats-server

$(PINNED_BROKERS): $(TOOLS)/nats-server-%:
	@scripts/fetch-nats-server.sh $* $@

$(TOOLS)/jaeger-all-in-one:
	@scripts/fetch-from-conda-forge.sh jaeger-all-in-one=1.31 jaeger-all-in-one

$(TOOLS)/biome:
	@scripts/fetch-from-conda-forge.sh biome=2.4.10 biome

$(TOOLS)/docker-compose:
	@scripts/fetch-from-conda-forge.sh docker-compose=5 docker-compose

$(TOOLS)/kustomize:
	@scripts/fetch-from-conda-forge.sh kustomize=5 kustomize

$(TOOLS)/pg_ctl:
	@scripts/fetch-from-conda-forge.sh postgresql=18 initdb postgres pg_ctl

$(TOOLS)/mongod:
	@scripts/fetch-from-conda-forge.sh mongodb=8 mongod

$(TOOLS)/bwrap:
	@scripts/fetch-from-conda-forge.sh bubblewrap=0.11 bwrap

$(TOOLS)/prometheus:
	@scripts/fetch-from-conda-forge.sh prometheus=2.34 prometheus

$(TOOLS)/promtool:
	@scripts/fetch-promtool.sh $@

$(TOOLS)/node:
	@scripts/fetch-from-conda-forge.sh nodejs=24 node npm npx

# An environment of their own, so that their version of the MCP SDK is independent of ours.
.tools/mcp-servers/.installed: scripts/mcp-servers.txt
	@scripts/create-venv.sh $(@D)
	$(@D)/bin/python -m pip install --quiet --compile --constraint $< $(MCP_SERVERS)
	@mkdir -p $(TOOLS)
	@ln -sf $(addprefix ../mcp-servers/bin/,$(MCP_SERVERS)) $(TOOLS)/
	@touch $@

# Tests need its errors. In .venv, nats-py would import it into every process, and slow its start.
$(AIOHTTP): scripts/aiohttp.txt | $(INSTALLED)
	$(VENV)/python -m pip install --quiet --compile --upgrade --target $(@D) --constraint $< aiohttp
	@touch $@

.tools/agent-framework/.installed: scripts/agent-framework.txt
	@scripts/create-venv.sh $(@D)
	$(@D)/bin/python -m pip install --quiet --compile --constraint $< $(AGENT_FRAMEWORK)
	@touch $@

# Its files are served in tests, and mounts are measured against its proxy, with
# the fastest event loop and HTTP parser.
.tools/fastmcp/.installed: scripts/fastmcp.txt
	@scripts/create-venv.sh $(@D)
	$(@D)/bin/python -m pip install --quiet --compile --constraint $< $(FASTMCP)
	@mkdir -p $(TOOLS)
	@ln -sf ../fastmcp/bin/fastmcp $(TOOLS)/
	@touch $@

.tools/node/.installed: scripts/node/package.json scripts/node/package-lock.json | $(TOOLS)/node
	@mkdir -p $(@D)
	@cp $^ $(@D)/
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	@ln -sf $(addprefix ../node/node_modules/.bin/,$(NODE_PROGRAMS)) $(TOOLS)/
	@touch $@

# More real servers, on whose tools search is scored.
.tools/search-servers/.installed: $(wildcard scripts/search-servers/*) | $(TOOLS)/node
	@scripts/create-venv.sh $(@D)
	@cp $^ $(@D)/
	$(@D)/bin/python -m pip install --quiet --compile --constraint $(@D)/constraints.txt $(SEARCH_PACKAGES)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	@ln -sf $(addprefix ../search-servers/node_modules/.bin/,$(SEARCH_PROGRAMS)) $(TOOLS)/
	@ln -sf ../search-servers/bin/mcp-server-baidu-maps $(TOOLS)/
	@touch $@
