GOLANGCI_LINT_VERSION := v2.12.2
NFPM_VERSION := v2.48.0
METADATA_MOCK_VERSION := v1.13.0
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
# Every release that an upgrade is tested from, and whose Go API must keep working.
RELEASES := 45c3a81 54e11e6
PREFIX ?= /usr
BENCH ?= .
SEEDS ?= 2000

VERSION ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null)),$\
	0.0.0-$(shell git rev-list --count HEAD)-g$(shell git describe --always --dirty --exclude '*'))

# One set of flags for every go command, since each other set compiles the AWS SDK again.
# Its generated code is huge, and compiles much faster with no inlining. The linker drops debug data anyway.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false -gcflags=all=-dwarf=false '-gcflags=github.com/aws/aws-sdk-go-v2/service/...=-l -dwarf=false'
export PATH := $(PATH):/usr/sbin:/sbin

TOOLS := $(CURDIR)/.cache
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
METADATA_MOCK := $(TOOLS)/metadata-mock-$(METADATA_MOCK_VERSION)
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm
APIDIFF := $(TOOLS)/apidiff-$(APIDIFF_VERSION)/apidiff
IAM_EVALUATOR := $(TOOLS)/iam-evaluator
MONGODB := $(TOOLS)/mongodb
KAFKA := $(TOOLS)/kafka
RELEASE_DIRS := $(RELEASES:%=$(TOOLS)/release-%)
NEED := packaging/need-tools
SIM_TOOLS := blkid ip mkfs.ext4 mkfs.xfs mount pgrep useradd
# test and test-race run the same scripts, so they share one list.
TEST_TOOLS := $(SIM_TOOLS) btrfs cryptsetup getfattr prometheus-node-exporter promtool pvcreate sfdisk strace systemctl
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Tests compile as the user and run as root, which namespaces and loop devices need.
GO_TEST = go test -count=1 -vet=off -timeout 30m -exec '$(SUDO) env -u GOGC "PATH=$(PATH)" NODEAGENT_BINARY=$(CURDIR)/bin/nodeagent $(1)' $(TESTFLAGS)
# For tests that run others' programs: a network with nothing but loopback.
OFFLINE := unshare --net $(CURDIR)/packaging/with-loopback
CONDA_CREATE := mkdir -p $(TOOLS) && flock $(TOOLS) micromamba create -q -y --no-pyc --override-channels -c conda-forge -p
NEED_MICROMAMBA := command -v micromamba >/dev/null || { echo 'This target gets programs from conda-forge; install micromamba first.' >&2; exit 1; }
OTHER_PLATFORMS := linux-arm64 darwin-arm64
CONCURRENT := ./hooks ./volumes/poll ./volumes/internal/liveness $(addprefix ./agent/internal/,daemon handover health identity lifecycle state)
TAGS := cluster,darwin_types,iam,interop,man,terraform,upgrade,vm

.PHONY: help build demo demo-cluster test test-race test-simulation test-upgrade test-api test-darwin lint install package tools test-vm test-interop test-terraform test-iam test-cluster bench clean \
	bin/race/nodeagent $(OTHER_PLATFORMS:%=compile-%)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' Makefile

build: ## Build the static bin/nodeagent, and the simulator bin/ec2sim
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/ ./cmd/nodeagent ./cmd/ec2sim

demo: build ## Boot a node in the simulator, destroy it, and boot its replacement
	@$(NEED) $(SIM_TOOLS)
	$(SUDO) bin/ec2sim --replace --then 'head /srv/data/hello /srv/log/boots' --then 'nodeagent status' packaging/examples/demo/config.yaml

demo-cluster: build ## Roll, break and kill a real three-node etcd cluster under a writing client
	@$(NEED) $(SIM_TOOLS) curl etcd etcdctl
	$(SUDO) bin/ec2sim --nodes 3 --workstation packaging/examples/etcd/demo.sh packaging/examples/etcd/config.yaml

test: build $(if $(TESTFLAGS),,test-race) ## Run the unit tests, and the real binary in the simulator; without TESTFLAGS, test-race too
	@$(NEED) $(TEST_TOOLS)
	$(call GO_TEST) -parallel 6 ./...

# watch_termination limits memory, of which the detector uses far more. The other watch_ scripts drain too.
test-race: bin/race/nodeagent ## Run the concurrent packages and commands under the race detector
	@$(NEED) $(TEST_TOOLS)
	CGO_ENABLED=1 $(call GO_TEST) -race $(CONCURRENT)
	$(call GO_TEST,NODEAGENT_BINARY=$(CURDIR)/$<) -parallel 4 -run 'Scripts/^(boot_first|health_|watch_)' \
		-skip Scripts/watch_termination ./cmd/nodeagent

bin/race/nodeagent:
	@$(NEED) gcc /usr/include/stdlib.h
	CGO_ENABLED=1 go build -race -o $@ ./cmd/nodeagent

test-simulation: ## Run roll and restore against SEEDS simulated accounts with faults; needs no root
	go test -count=1 -vet=off -timeout 0 -v -run TestSimulation ./agent/internal/cluster/simulation -args -seeds=$(SEEDS)

test-upgrade: build $(RELEASE_DIRS) ## Have this binary take over from the released ones, on a node and on a workstation
	@$(NEED) $(TEST_TOOLS)
	$(call GO_TEST,"RELEASE_DIRS=$(RELEASE_DIRS)") -tags upgrade -parallel 4 -run TestUpgrade ./cmd/nodeagent

test-api: $(APIDIFF) $(RELEASE_DIRS) ## Check that the exported Go API of each release still works
	packaging/check-api $^

test-darwin: ## Type-check the binary for macOS, without compiling it
	go test -count=1 -vet=off -tags darwin_types ./packaging

# The cache records absolute paths, so one shared with another checkout gives false findings.
lint: export GOLANGCI_LINT_CACHE := $(TOOLS)/lint
lint: $(GOLANGCI_LINT) ## Run golangci-lint, go vet and shellcheck
	@$(NEED) shellcheck
	go vet -tags $(TAGS) ./...
	$< run --build-tags $(TAGS)
	git grep -lE '^(#!.*(ba)?sh|# shellcheck shell=.*)$$' -- ':!*.md' ':!*.go' ':!*.txtar' ':!*.yaml' ':!*.tf*' | xargs shellcheck

install: build ## Install the binary as $(PREFIX)/bin/nodeagent; `nodeagent install` adds the units
	$(if $(DESTDIR),,$(SUDO)) install -D bin/nodeagent $(DESTDIR)$(PREFIX)/bin/nodeagent

package: $(NFPM) build $(OTHER_PLATFORMS:%=compile-%) ## Build the debs, rpms and bare binaries in dist/
	packaging/build-packages $< $(VERSION) linux-amd64 $(OTHER_PLATFORMS)

# The SDK takes minutes to compile and keeps only one core busy, so with -j all platforms go at once.
$(OTHER_PLATFORMS:%=compile-%): compile-%:
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) go build -o /dev/null ./cmd/nodeagent

test-vm: package $(TOOLS)/vm-image $(RELEASE_DIRS) ## Check the packages, and boot them under systemd and cloud-init in QEMU
	@$(NEED) qemu-system-x86_64 qemu-aarch64-static nc.openbsd lintian man rpm $(SIM_TOOLS)
	$(call GO_TEST,VM_IMAGE=$(TOOLS)/vm-image NFPM=$(NFPM) "RELEASE_DIRS=$(RELEASE_DIRS)" "OTHER_PLATFORMS=$(OTHER_PLATFORMS)" $(OFFLINE)) -tags vm ./packaging/vm

test-interop: build $(TOOLS)/conda $(METADATA_MOCK) ## Run the AWS calls against moto and Amazon's metadata mock
	@$(NEED) $(SIM_TOOLS)
	$(call GO_TEST,MOTO_SERVER=$(TOOLS)/conda/bin/moto_server METADATA_MOCK=$(METADATA_MOCK) $(OFFLINE)) -tags interop ./packaging/interop

test-terraform test-iam: PATH := $(TOOLS)/conda/bin:$(PATH)
test-terraform: build $(TOOLS)/conda $(RELEASE_DIRS) ## Apply the Terraform module with OpenTofu, against moto
	@$(NEED) $(SIM_TOOLS) curl
	$(call GO_TEST,TOFU_PLUGIN_DIR=$(TOOLS)/conda/plugins "RELEASE_DIRS=$(RELEASE_DIRS)" $(OFFLINE)) -tags terraform ./packaging/terraform

test-iam: build $(TOOLS)/conda $(IAM_EVALUATOR)/evaluate.mjs ## Have an IAM evaluator that others wrote judge iam-policy and the module's roles
	@$(NEED) $(SIM_TOOLS) curl npm
	$(call GO_TEST,TOFU_PLUGIN_DIR=$(TOOLS)/conda/plugins IAM_EVALUATOR=$(IAM_EVALUATOR)/evaluate.mjs $(OFFLINE)) -tags terraform,iam -run TestIAM ./packaging/terraform

test-cluster: build $(MONGODB) $(KAFKA) ## Run the examples on real etcd, Kafka, ZooKeeper, PostgreSQL and MongoDB
	@$(NEED) $(SIM_TOOLS) curl etcd etcdctl java openssl /usr/share/zookeeper/bin/zkServer.sh /usr/bin/pg_ctlcluster
	$(call GO_TEST,MONGODB=$(MONGODB) KAFKA=$(KAFKA)) -tags cluster ./packaging/examples

bench: build ## Measure the figures of docs/performance.md; BENCH=Roll picks a part
	@$(NEED) $(SIM_TOOLS) curl perl /usr/bin/aws
	@$(call GO_TEST) -run '^$$' -bench '$(BENCH)' -benchtime 1x ./cmd/nodeagent

tools: $(TOOLS)/vm-image $(GOLANGCI_LINT) $(TOOLS)/conda $(MONGODB) $(KAFKA) $(RELEASE_DIRS) ## Fetch the large things that the targets keep in .cache/

clean: ## Remove what was built
	rm -rf bin dist

# conda-forge's build saves minutes of compiling.
$(TOOLS)/golangci-lint-v%/bin/golangci-lint:
	command -v micromamba >/dev/null && $(CONDA_CREATE) $(TOOLS)/golangci-lint-v$* golangci-lint=$* || \
		GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*

$(TOOLS)/nfpm-%/nfpm:
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$*

$(TOOLS)/metadata-mock-%:
	GOBIN=$(TOOLS) go install github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock@$*
	mv $(TOOLS)/ec2-metadata-mock $@

$(TOOLS)/vm-image: packaging/vm/build-image packaging/userdata/require-volumes.conf $(shell find packaging/vm/guest)
	@$(NEED) mmdebstrap mkfs.ext4 sfdisk systemctl
	@mkdir -p $(TOOLS)
	$(SUDO) env MIRROR='$(MIRROR)' $< $@

$(TOOLS)/conda:
	@$(NEED_MICROMAMBA)
	$(CONDA_CREATE) $@ opentofu terraform-provider-aws moto jsonpath-ng

$(MONGODB):
	@$(NEED_MICROMAMBA)
	$(CONDA_CREATE) $@ mongodb=8.0 pymongo

# The jars of Apache's release, from Maven Central.
$(KAFKA): packaging/examples/testdata/kafka/pom.xml
	@$(NEED) java mvn
	rm -rf $@ $@.tmp
	mvn -B -q -f $< org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory=$@.tmp/libs
	mv $@.tmp $@

# The evaluator is under the AGPL. It stays in .cache/, runs as a program of its own, and is in no package.
$(IAM_EVALUATOR)/evaluate.mjs: $(addprefix packaging/terraform/testdata/evaluator/,evaluate.mjs package.json package-lock.json)
	@$(NEED) npm
	install -D -m 0644 -t $(@D) $(filter %.json,$^)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund
	cp $< $@

$(TOOLS)/apidiff-%/apidiff:
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$*

# A release's source, and its bin/nodeagent.
$(TOOLS)/release-%:
	@git cat-file -e '$*^{commit}' || { echo 'This clone lacks the release $*; run git fetch --unshallow.' >&2; exit 1; }
	rm -rf $@.tmp && mkdir -p $@.tmp
	git archive $* | tar -C $@.tmp -x
	go -C $@.tmp build -o bin/ ./cmd/nodeagent
	mv $@.tmp $@
