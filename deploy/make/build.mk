# How the programs, the libraries and the unit tests are compiled and linked.

VERSION := $(shell sed -n 's/^.define TD_VERSION "\(.*\)"/\1/p' proto/core/base.h)

# The number changes only if a program that was linked with an earlier libtensord would break.
SONAME := libtensord.so.0

CFLAGS ?= -O2 -g

# msgpack-c changed its pkg-config name in version 6.
MSGPACK := $(shell pkg-config --exists msgpack-c 2>/dev/null && echo msgpack-c || echo msgpack)
ENGINE_PACKAGES := jansson libpcre2-8 libutf8proc libxxhash
DAEMON_PACKAGES := libuv libmicrohttpd libsystemd $(MSGPACK) $(ENGINE_PACKAGES)
CLIENT_PACKAGES := $(MSGPACK) libssl libcrypto
CLI_PACKAGES := $(CLIENT_PACKAGES) jansson libcurl libarchive zlib libedit
PACKAGES := $(sort $(DAEMON_PACKAGES) $(CLI_PACKAGES) openblas)
libs = $(shell pkg-config --libs $(1))

TD_CPPFLAGS := -I. -D_GNU_SOURCE -DTD_WITH_CUDA=$(CUDA) \
    $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
TD_CFLAGS := -std=c11 -pthread -fPIC -fvisibility=hidden -fstack-protector-strong \
    -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla
TD_LDFLAGS := -pthread -Wl,--as-needed,-z,relro,-z,now

ifeq ($(WERROR),1)
TD_CFLAGS += -Werror
TD_NVCCFLAGS += -Werror all-warnings -Xcompiler -Werror
endif
ifdef SANITIZE
TD_CFLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
TD_LDFLAGS += -fsanitize=$(SANITIZE)
endif

objects = $(patsubst %,$(BUILD)/obj/%.o,$(wildcard $(1)))

PROTO_OBJECTS := $(call objects,proto/*/*.c)
ENGINE_OBJECTS := $(call objects,engine/*.c engine/*/*.c engine/model/*/*.c engine/text/*/*.c \
    engine/text/grammar/*/*.c engine/tensor/*/*.c engine/backend/cpu/*.c kernels/*.c \
    kernels/step/*.c kernels/ops/*.c kernels/ops/*/*.c kernels/cpu/*.c kernels/cpu/*/*.c)
SERVER_OBJECTS := $(call objects,server/*.c server/*/*.c server/*/*/*.c server/http/routes/*/*.c)
CLIENT_OBJECTS := $(call objects,clients/c/*.c clients/c/*/*.c)
CLI_OBJECTS := $(call objects,clients/cli/*.c clients/cli/*/*.c clients/cli/*/*/*.c \
    $(addprefix engine/model/checkpoint/,gguf_model.c module_files.c names.c) \
    $(filter-out engine/model/arch/unet%,$(wildcard engine/model/arch/*.c)))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,\
    $(wildcard tests/unit/test_*.c tests/unit/*/test_*.c))
ENGINE_LIBS = $(call libs,$(ENGINE_PACKAGES)) -lm -ldl

# cudart is linked statically and cuBLASLt and cuDNN are opened at run time, so that one binary also
# starts on a machine that has no driver.
ifeq ($(CUDA),1)
ENGINE_OBJECTS += $(call objects,engine/backend/cuda/*.c \
    $(foreach folder,kernels/cuda kernels/cuda/* kernels/cuda/*/*,$(folder)/*.c $(folder)/*.cu))
TD_CPPFLAGS += $(addprefix -isystem ,$(CUDA_INCLUDE))
ENGINE_LIBS += $(addprefix -L,$(CUDA_LIB)) -lcudart_static -lstdc++ -lrt
endif

.PHONY: all
all: $(BUILD)/tensord $(BUILD)/tensorctl $(BUILD)/libtensord.a $(BUILD)/$(SONAME) \
    $(BUILD)/libtensord.so $(BUILD)/tensord.pc

# These let the compiler vectorize the ops' loops, and change no result.
$(BUILD)/obj/engine/embed/% $(BUILD)/obj/proto/core/json_number% \
$(foreach folder,ops images step triangular,$(BUILD)/obj/kernels/cpu/$(folder)/%): private TD_CFLAGS += \
    -fopenmp-simd -fno-math-errno -fno-trapping-math

$(BUILD)/obj/kernels/cpu/%: private override CFLAGS += $(KERNEL_CFLAGS)

$(BUILD)/obj/%.c.o: %.c
	@mkdir -p $(@D)
	@echo "  CC    $<"
	@$(CC) $(TD_CPPFLAGS) $(CPPFLAGS) $(TD_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.cu.o: %.cu
	@mkdir -p $(@D)
	@echo "  NVCC  $<"
	@$(NVCC) $(TD_NVCCFLAGS) $(call gencode,$<) $(NVCCFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/proto.a: $(PROTO_OBJECTS)
$(BUILD)/obj/engine.a: $(ENGINE_OBJECTS)
$(BUILD)/obj/server.a: $(filter-out %/main.c.o,$(SERVER_OBJECTS))
$(BUILD)/libtensord.a: $(CLIENT_OBJECTS) $(PROTO_OBJECTS)
$(BUILD)/%.a:
	@rm -f $@
	@$(AR) rcs $@ $^

define link
@mkdir -p $(@D)
@echo "  LINK  $@"
@$(CC) $(TD_LDFLAGS) $(LDFLAGS) $^ $(1) -o $@
endef

DAEMON_ARCHIVES := $(addprefix $(BUILD)/obj/,server.a engine.a proto.a)

$(BUILD)/tensord: $(BUILD)/obj/server/main.c.o $(DAEMON_ARCHIVES)
	$(call link,$(call libs,$(DAEMON_PACKAGES)) $(ENGINE_LIBS))

# libcsv has no pkg-config file, and that of ncurses would set feature macros for every source.
$(BUILD)/tensorctl: $(CLI_OBJECTS) $(BUILD)/libtensord.a
	$(call link,$(call libs,$(CLI_PACKAGES) ncursesw) -lcsv -lm)

$(BUILD)/$(SONAME): $(CLIENT_OBJECTS) $(BUILD)/obj/proto.a
	$(call link,-shared -Xlinker -soname=$(SONAME) $(call libs,$(CLIENT_PACKAGES)) -lm)

$(BUILD)/libtensord.so: $(BUILD)/$(SONAME)
	@ln -sf $(SONAME) $@

$(BUILD)/include/tensord.h: clients/c/tensord.h
	@mkdir -p $(@D)
	@cp $< $@

$(BUILD)/tensord.pc: clients/c/tensord.pc.in proto/core/base.h $(BUILD)/include/tensord.h
	@sed -e 's|@VERSION@|$(VERSION)|' \
	    -e 's|@PRIVATE_LIBS@|$(strip $(call libs,--static $(CLIENT_PACKAGES))) -lm|' $< > $@

$(BUILD)/tests/bench_calls: $(BUILD)/obj/tests/bench/calls.c.o $(BUILD)/libtensord.a
	$(call link,$(call libs,$(CLIENT_PACKAGES)) -lm)

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.c.o $(BUILD)/obj/tests/unit/main.c.o $(DAEMON_ARCHIVES)
	$(call link,$(call libs,check $(DAEMON_PACKAGES)) $(ENGINE_LIBS))

$(BUILD)/op_runner: $(call objects,tests/ops/runner/*.c) $(addprefix $(BUILD)/obj/,engine.a proto.a)
	$(call link,$(ENGINE_LIBS))

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
