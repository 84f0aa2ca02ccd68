# The tests of the CUDA back end's host code, which run against a mock of the runtime.

MOCKED = td_gemm_open \
    $(shell sed -n 's/^MOCK.\(cuda[A-Za-z]*\),.*/\1/p' tests/unit/cuda/test_cards.c)

$(BUILD)/tests/cuda/test_cards: private TD_LDFLAGS += $(MOCKED:%=-Wl,--wrap=%)

ifneq ($(CUDA),1)
UNIT_TESTS := $(filter-out $(BUILD)/tests/cuda/%,$(UNIT_TESTS))
endif
