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
        top->s_axil_awprot = top->s_axil_arprot = 0;
        top->s_axil_wstrb = 0xF;
        top->s_axil_bready = top->s_axil_rready = 1;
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

    SwitchPins pins(int port) override {
#define PINS(i) \
    case i: return {&top->p##i##_rxd, &top->p##i##_rxc, &top->p##i##_txd, &top->p##i##_txc};
        switch (port) { EACH_PORT(PINS) }
        return {};
    }

    bool clock(bool reset, Bus& bus) override {
        top->rst = reset;
        top->s_axil_awaddr = top->s_axil_araddr = bus.address;
        top->s_axil_wdata = bus.write_data;
        top->s_axil_awvalid = bus.awvalid;
        top->s_axil_wvalid = bus.wvalid;
        top->s_axil_arvalid = bus.arvalid;
        edge();
        bus.awready = top->s_axil_awready;
        bus.wready = top->s_axil_wready;
        bus.arready = top->s_axil_arready;
        bus.answered = top->s_axil_bvalid || top->s_axil_rvalid;
        bus.refused = top->s_axil_bvalid ? top->s_axil_bresp : top->s_axil_rresp;
        bus.read_data = top->s_axil_rdata;
        return top->irq;
    }

  private:
    void edge() {
#if VM_TRACE
        if (trace && !(top->rst && cycle == 0)) {
            // Cycle n of the fabric is the time from n periods to n + 1, and ends in a rising edge.
            top->clk = 0;
            top->eval();
            trace->dump(cycle * period_ps + period_ps / 2);
            top->clk = 1;
            top->eval();
            trace->dump(++cycle * period_ps);
            return;
        }
#endif
        rising_edge(*top);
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
