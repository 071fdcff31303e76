// The Verilated switch, behind the interface that the fabric's loop clocks.
#include <memory>

#include "Vupn_switch.h"
#include "verilated_block.h"

namespace {

class VerilatedSwitch final : public SwitchBlock {
  public:
    VerilatedSwitch(uint64_t seed, const char* path, uint64_t period_ps)
        : context(random_context(seed)), waves(period_ps) {
        context->traceEverOn(path != nullptr);
        top = std::make_unique<Vupn_switch>(context.get());
        top->clk = 0;
        top->rst = 1;
        tie_bus(*top);
        top->eval();
        waves.open(*top, path);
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
        if (reset && cycle == 0) rising_edge(*top, line_edges);
        else waves.clock(*top, line_edges, cycle++);
        return sample_bus(*top, bus);
    }

    void clock_lines() override { rising_edge(*top, line_edges, false); }

  private:
    std::unique_ptr<VerilatedContext> context;
    std::unique_ptr<Vupn_switch> top;
    Waves waves;
    uint64_t cycle = 0;
};

}  // namespace

// The fabric that is given the switch deletes it.
extern "C" SwitchBlock* upn_switch_new(uint64_t seed, const char* waves, uint64_t period_ps) {
    return new VerilatedSwitch(seed, waves, period_ps);
}
