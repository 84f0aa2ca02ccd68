# A build of the daemon that tests can fail and stall, and the long forms of those tests.

FAULTY := $(BUILD)/tests/tensord_faulty
FAULT_OBJECTS := $(call objects,tests/faults/*.c)
WRAPPED := malloc calloc realloc posix_memalign free mmap mmap64 mremap munmap pthread_create \
    sd_listen_fds_with_names td_cpu_backend
ifeq ($(CUDA),1)
WRAPPED += td_cuda_backend $(addprefix cuda,Malloc MallocHost MallocAsync MallocFromPoolAsync \
    MemPoolCreate EventCreateWithFlags StreamCreateWithPriority GraphInstantiateWithFlags \
    Free FreeHost FreeAsync MemPoolDestroy EventDestroy StreamDestroy GraphExecDestroy)
endif

$(FAULT_OBJECTS): $(BUILD)/obj/settings

# A partial link wraps our code and the archives of these libraries, but not the CUDA runtime.
$(BUILD)/obj/faulty.o: $(BUILD)/obj/server/main.c.o $(FAULT_OBJECTS) $(DAEMON_ARCHIVES)
	@$(CC) -r $(WRAPPED:%=-Wl,--wrap=%) $^ $(call libs,$(MSGPACK) $(ENGINE_PACKAGES)) -o $@

$(FAULTY): private TD_LDFLAGS += -Wl,--wrap=main
$(FAULTY): $(BUILD)/obj/faulty.o
	$(call link,$(call libs,$(DAEMON_PACKAGES)) $(ENGINE_LIBS))

.PHONY: faulty-daemon test-faults test-threads soak

test test-gpu: faulty-daemon
test test-gpu: PYTEST += tests/faults

faulty-daemon: programs
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(FAULTY)

test-faults: faulty-daemon $(TEST_ENVIRONMENT) ## Fail every allocation in turn, each in a new daemon
	@$(WITH_BUILD) TENSORD_EXHAUSTIVE=1 $(TEST_PYTHON) $(PYTEST) --timeout 0 \
	    --numprocesses $(JOBS) tests/faults

UNDER_TSAN = $(WITH_BUILD) TENSORD_BUILD=$(BUILD)/thread \
    TSAN_OPTIONS=halt_on_error=1:suppressions=$(CURDIR)/tests/faults/thread_sanitizer.supp
ENDINGS := tests/faults/test_endings.py
THREADED_TESTS := $(patsubst %,tests/e2e/test_%.py,backpressure calls chat embed http kv_pool \
    lifecycle loading model_folder pool replacing shared_memory speculation structured_output tensors)

test-threads: $(TEST_ENVIRONMENT) ## Run the tests of faults and of concurrency under ThreadSanitizer
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/thread CUDA=0 SANITIZE=thread faulty-daemon
	@$(UNDER_TSAN) TENSORD_EXHAUSTIVE=1 $(TEST_PYTHON) $(PYTEST) $(ENDINGS)
	@$(UNDER_TSAN) $(TEST_PYTHON) $(PYTEST) $(IN_PARALLEL) tests/faults --ignore $(ENDINGS) \
	    $(THREADED_TESTS)

soak: programs $(TEST_ENVIRONMENT) ## Check every answer under mixed work. SOAK_SECONDS=, DEVICE=
	@$(WITH_BUILD) OPENBLAS_NUM_THREADS=1 $(TEST_PYTHON) -m tests.soak \
	    $(addprefix --seconds ,$(SOAK_SECONDS)) $(addprefix --device ,$(DEVICE))
