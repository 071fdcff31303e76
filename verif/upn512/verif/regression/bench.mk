# Links a Verilated model with cocotb's main loop. Runs in Verilator's output folder.
include Vtop.mk

# Python, not the model, sets a bench's pace, so this spends as little as it can on compiling.
UNITS = unit_fast.o unit_slow.o
unit_fast.cpp:
	printf '#include "%s.cpp"\n' $(VM_FAST) verilator > $@
unit_slow.cpp:
	printf '#include "%s.cpp"\n' $(VM_SLOW) > $@
unit_fast.o: OPT_FAST = -Og
unit_slow.o: OPT_FAST = -O0
OPT_GLOBAL = -Og

.PHONY: runtime runtime-key
runtime: $(VK_GLOBAL_OBJS)
runtime-key:
	@echo $(VK_GLOBAL_OBJS) $(CXX) $(CXXFLAGS) $(CPPFLAGS)

simulator: $(UNITS)
	$(LINK) -o $@ $(UNITS) $(RUNTIME)/*.o $(LDFLAGS) -Lcocotb -lcocotbvpi_verilator \
		-Wl,--allow-shlib-undefined $(LDLIBS)
