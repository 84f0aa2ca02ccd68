# Which CUDA toolkit is used, and which GPUs the kernels are compiled for.

NVCCFLAGS ?= -O3 -lineinfo
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(NVCC),1,0)
TD_NVCCFLAGS := -std=c++17 -I. -Xcompiler -fPIC,-Wall,-Wextra,-Wno-psabi

ifeq ($(CUDA)$(if $(NVCC),,missing),1)
NVCC_VERSION := $(shell $(NVCC) --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\).*/\1/p')
nvcc_is_from = $(filter $(1),$(firstword \
    $(shell printf '%s\n' $(1) $(or $(NVCC_VERSION),0) | sort -V)))

# conda keeps the toolkit's files under targets/, and Debian among the system's.
NVCC_PREFIX := $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
TOOLKIT_FOLDERS := $(NVCC_PREFIX)/targets/$(shell uname -m)-linux $(NVCC_PREFIX)
in_toolkit = $(patsubst %/,%,$(dir $(firstword $(wildcard \
    $(foreach folder,$(TOOLKIT_FOLDERS),$(addprefix $(folder)/,$(1)))))))
CUDA_INCLUDE := $(filter-out /usr/include,$(call in_toolkit,include/cuda_runtime_api.h))
CUDA_LIB := $(call in_toolkit,lib64/libcudart_static.a lib/libcudart_static.a)

# Each architecture lengthens the build. So one that is newer than Hopper is added only for a card
# of this machine, or for a package, which may be installed anywhere.
ifndef CUDA_ARCHS
NEWER_ARCHS := $(if $(filter deb,$(MAKECMDGOALS)),100 120,$(shell \
    nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
    sed -n 's/^\([0-9][0-9]\)\.\([0-9]\)$$/\1\2/p'))
NVCC_ARCHS := $(patsubst compute_%,%,$(shell $(NVCC) --list-gpu-arch 2>/dev/null))
export CUDA_ARCHS := $(strip 80 90 $(sort $(filter $(NVCC_ARCHS),$(NEWER_ARCHS))))
endif

# The kernels use no feature that came after Hopper, so newer cards share its PTX. nvcc 12.0 lacks
# some of Hopper's instructions, and gives those cards Ampere's kernels.
NEWEST_PTX := $(if $(call nvcc_is_from,12.1),90,80)

# Early versions want an initializer for a const object whose members all have their own, and miss
# some uses of variables in templates.
TD_NVCCFLAGS += $(if $(call nvcc_is_from,13.0),,$(addprefix -diag-suppress ,177 550 811))
endif

# Hopper's warpgroup instructions exist only in the target 90a, which no other card can run.
HOPPER_SOURCES := $(addprefix kernels/cuda/,images/direct/pointwise.cu images/direct/strips.cu \
    ops/attention/flash.cu step/attention/packed.cu step/attention/prefill.cu \
    step/products/slim_hopper.cu step/scoring/head.cu step/scoring/top.cu \
    step/products/ordered_hopper.cu step/products/wide_product.cu triangular/tiles.cu)
uses_warpgroups = $(and $(filter 90,$(NEWEST_PTX)),$(filter $(HOPPER_SOURCES),$(1)))
archs_of = $(if $(call uses_warpgroups,$(1)),$(CUDA_ARCHS:90=90a),$(CUDA_ARCHS))
ptx_of = compute_$(or $(filter 8% 90a,$(1)),$(NEWEST_PTX))

# The last architecture also goes in as PTX, which the driver compiles for any newer card.
gencode = \
    $(foreach arch,$(call archs_of,$(1)),-gencode arch=$(call ptx_of,$(arch)),code=sm_$(arch)) \
    -gencode arch=$(LAST_PTX),code=$(LAST_PTX)
LAST_PTX = $(call ptx_of,$(lastword $(CUDA_ARCHS)))

.PHONY: check-toolkit
check-toolkit:
ifeq ($(CUDA)$(NVCC),1)
	@echo "CUDA=1, but there is no nvcc on PATH or in /usr/local/cuda/bin. Name it with NVCC=" >&2
	@false
else ifeq ($(NVCC)$(origin CUDA),file)
	@echo "No CUDA toolkit (nvcc) found: building for the CPU only."
else ifeq ($(CUDA)$(call nvcc_is_from,12.0),1)
	@echo "$(NVCC) $(if $(NVCC_VERSION),is from CUDA $(NVCC_VERSION),does not run)," \
	    "and tensord needs CUDA 12.0 or newer." \
	    "Name another with NVCC=, or build for the CPU only with CUDA=0." >&2
	@false
else ifeq ($(NEWEST_PTX),80)
	@echo "With nvcc $(NVCC_VERSION), Hopper and newer cards run the slower kernels of older ones." \
	    "CUDA 12.1 builds theirs."
endif
