# The order of the stages of scripts/test. Each starts as soon as those that it names have passed.

all_stages := vllm lint unit cpu-paths fuzz spills e2e sanitized-e2e tsan cluster
quick_stages := quick-lint quick-unit quick-e2e
release_stages := engines sanitized-apis image cuda-builds cuda-image
stages := python programs modules sanitized-build $(all_stages) $(quick_stages) $(release_stages)

.PHONY: all quick release $(stages)
all: $(all_stages)
quick: $(quick_stages)
release: $(release_stages)

$(stages):
	@env -u MAKEFLAGS -u MAKELEVEL scripts/test --stage $@ 2>&1

# What each stage needs.
modules: programs
sanitized-build: python
unit: sanitized-build
lint e2e: python modules
sanitized-e2e sanitized-apis: sanitized-build
tsan vllm: python
spills cuda-builds cuda-image: modules
cluster engines image quick-lint quick-e2e: python programs

# In a whole run, the suites that time real processes go one after another, and the stages that
# only compute wait for the builds that those suites need. One image is built at a time.
ifneq ($(filter all,$(MAKECMDGOALS)),)
sanitized-e2e: e2e
tsan: sanitized-e2e
lint cpu-paths fuzz: sanitized-build
endif
ifneq ($(filter release,$(MAKECMDGOALS)),)
cuda-image: image
endif
