# A stock cocotb Makefile: make [SIM=verilator] [FAULT=1]
SIM ?= icarus
TOPLEVEL_LANG = verilog
VERILOG_SOURCES = $(CURDIR)/rtl/jabber_guard.sv $(CURDIR)/rtl/repeater.sv
VERILOG_INCLUDE_DIRS = $(CURDIR)/rtl
COCOTB_TOPLEVEL = repeater
COCOTB_TEST_MODULES = test_repeater

SIM_BUILD = sim_build/$(SIM)
ifeq ($(FAULT),1)
    COMPILE_ARGS += -DPLANTED_FAULT
    SIM_BUILD = sim_build/$(SIM)-fault
endif

include $(shell cocotb-config --makefiles)/Makefile.sim
