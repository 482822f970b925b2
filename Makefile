# ARGS passes flags to test, chaos, bench and demo. PKGS narrows test and lint, as in PKGS=./state/...
# The pattern `work` is every package of every module in go.work.
PKGS ?= work

.PHONY: help build test check race chaos histories lint apidiff api-baseline demo bench tidy dist release release-check

# These targets each use every core already, and share compiled packages when run in turn.
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/ferry
	go build -o bin/ ./cli/ferry

# Compiling is a third of a cold run. It takes a fifth less time with no debug information and fewer garbage collections.
# The tests run without GOGC, since ferry then sets its own.
test lint apidiff check race: export GOFLAGS := $(shell go env GOFLAGS) -gcflags=all=-dwarf=false
test lint apidiff check race: export GOGC = 400
GO_TEST = go run ./dev/cmd/withservers go test -exec 'env -u GOGC' -vet=off -count=1

test: lint apidiff check race ## Run the linters, the API check and every test, as CI does

# No cached results: Go's cache sees neither the servers nor the binary that a test runs.
# Most tests wait for a server, so more of them run at once than a small machine has cores.
# The end-to-end tests take longest, so they start first and the others run beside them.
check: ## Run only the tests, on real servers
	$(GO_TEST) -parallel=6 -timeout=14m $(ARGS) $(patsubst work,./dev/e2e work,$(PKGS))

# The tests of package command drive the whole engine in one process. -short leaves out sheer size, which is slow here.
RACE_PKGS = ./state/... $(patsubst %,./cli/internal/%/...,command engine targets pipeline limits verify journal)
race: ## Run the state's and the engine's tests under the race detector
	$(GO_TEST) -race -short $(ARGS) $(RACE_PKGS)

chaos: ## Deal 200 faults to loads and 200 to following, and compare the rows; ARGS=-seed=2 picks others
	cd dev/chaos && go test -vet=off -count=1 -timeout=30m -faults=200 -live-faults=200 $(ARGS)

histories: ## Check 2,000 generated histories of a target; ARGS=-rapid.seed=2 picks others
	go run ./dev/cmd/withservers go test -vet=off -count=1 -timeout=2h -parallel=3 -v ./dev/histories -rapid.checks=667 $(ARGS)

lint: bin/golangci-lint ## Run go vet and golangci-lint on every module
	go vet $(PKGS)
	bin/golangci-lint run --allow-serial-runners $$(go list -f '{{.Dir}}' $(PKGS) | sed 's|^$(CURDIR)|.|')

bin/golangci-lint: dev/tools/go.mod dev/tools/go.sum
	cd dev/tools && GOWORK=off go build -ldflags='-s -w' -o ../../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	@touch $@

apidiff: ## Check that the public API still has all of dev/api.txt
	go run ./dev/cmd/apidiff

api-baseline: ## Rewrite dev/api.txt from the code
	go run ./dev/cmd/apidiff -write

demo: ## Migrate a sample shop from MongoDB and PostgreSQL, and then a live till
	@go run ./dev/cmd/demo $(ARGS)

bench: ## Time ferry beside its peers; ARGS=-h lists the flags
	@go run ./dev/cmd/bench $(ARGS)

tidy: ## Tidy every module's go.mod and go.sum
	go run ./dev/cmd/tidy

dist: ## Build static binaries and their checksums into dist/
	go run ./dev/cmd/dist

release: ## Commit and tag VERSION of every module; see RELEASING.md
	go run ./dev/cmd/apidiff -exact
	go run ./dev/cmd/release $(VERSION)

release-check: ## Rehearse a release of HEAD in a temporary clone
	go run ./dev/cmd/releasecheck
