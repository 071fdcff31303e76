# Links a Verilated model into a shared library. Runs in Verilator's output folder.
include $(MODEL).mk

# Two translation units parse Verilator's headers twice, not once a file, and leave the code that
# runs only at start-up unoptimised. The fast one links first, so its inline functions are the ones kept.
UNITS = unit_fast.o unit_slow.o
CPPFLAGS += -fPIC -fno-semantic-interposition $(RUNTIME_FLAGS)

unit_fast.cpp:
	printf '#include "%s.cpp"\n' $(VM_FAST) > $@
unit_slow.cpp:
	printf '#include "%s.cpp"\n' $(VM_SLOW) > $@
unit_fast.o: OPT_FAST = $(MODEL_FLAGS)
unit_slow.o: OPT_FAST = -O0
$(VK_USER_OBJS): OPT_FAST = -O2 $(HARNESS_FLAGS)

.PHONY: runtime runtime-key
runtime: $(VK_GLOBAL_OBJS)
runtime-key:
	@echo $(VK_GLOBAL_OBJS) $(CXX) $(CXXFLAGS) $(CPPFLAGS)

# C++ symbols stay private, so that several models, each with its own runtime, can share a process.
exports.map:
	echo '{ local: _Z*; };' > $@
library.so: $(UNITS) $(VK_USER_OBJS) exports.map
	$(LINK) -shared -o $@ $(UNITS) $(VK_USER_OBJS) $(RUNTIME)/*.o \
		-Wl,--version-script=exports.map,--exclude-libs=ALL,--no-undefined $(LDFLAGS) $(LDLIBS)
