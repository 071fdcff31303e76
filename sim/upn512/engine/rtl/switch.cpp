// The Verilated switch, behind the interface that the fabric's loop clocks.
#include <memory>

#include "Vupn_switch.h"
#include "verilated_block.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

namespace {

class VerilatedSwitch final : public SwitchBlock {
  public:
    VerilatedSwitch(uint64_t seed, const char* waves, uint64_t period_ps)
        : context(random_context(seed)), period_ps(period_ps) {
        context->traceEverOn(waves != nullptr);
        top = std::make_unique<Vupn_switch>(context.get());
        top->clk = 0;
        top->rst = 1;
        tie_bus(*top);
        top->eval();
#if VM_TRACE
        if (waves) {
            trace = std::make_unique<VerilatedFstC>();
            top->trace(trace.get(), 99);
            trace->open(waves);
        }
#endif
    }

    // Verilator's destructors work on the thread's context, which another switch may have taken over.
    ~VerilatedSwitch() override { Verilated::threadContextp(context.get()); }

    PortPins pins(int port) override {
#define PINS(i) \
    case i: return PORT_PINS(*top, p##i##_, "upn_switch.port" #i ".phy");
        switch (port) { EACH_PORT(PINS) }
        return {};
    }

    bool clock(bool reset, Bus& bus) override {
        drive_bus(*top, reset, bus);
        edge();
        return sample_bus(*top, bus);
    }

    void clock_lines() override { rising_edge(*top, line_edges, false); }

  private:
    void edge() {
#if VM_TRACE
        if (trace && !(top->rst && cycle == 0)) {
            // Cycle n of the fabric is the time from n periods to n + 1, and ends in a rising edge.
            top->clk = 0;
            top->eval();
            trace->dump(cycle * period_ps + period_ps / 2);
            rising_edge(*top, line_edges);
            trace->dump(++cycle * period_ps);
            return;
        }
#endif
        rising_edge(*top, line_edges);
    }

    std::unique_ptr<VerilatedContext> context;
    std::unique_ptr<Vupn_switch> top;
    uint64_t period_ps;
#if VM_TRACE
    std::unique_ptr<VerilatedFstC> trace;
    uint64_t cycle = 0;
#endif
};

}  // namespace

// The fabric that is given the switch deletes it.
extern "C" SwitchBlock* upn_switch_new(uint64_t seed, const char* waves, uint64_t period_ps) {
    return new VerilatedSwitch(seed, waves, period_ps);
}
