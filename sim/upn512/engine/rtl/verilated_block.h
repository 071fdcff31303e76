// What the switch's library and the link's have in common. "sizes.h" is written for each build.
#pragma once

#include <cstdint>
#include <cstring>

#include "sizes.h"
#include "verilated.h"

// One cycle of one direction of a port. Bit i of `control` marks byte i as a control character.
struct Beat {
    uint8_t data[BEAT_BYTES];
    uint64_t control;
};

// The AXI4-Lite pins that a master with `bready` and `rready` tied high needs.
struct Bus {
    uint32_t address, write_data, read_data;
    bool awvalid, wvalid, arvalid;
    bool awready, wready, arready, answered, refused;
};

// A switch in another library. Pins are read and written in place, as little-endian bytes.
struct SwitchPins {
    void *rxd, *rxc;
    const void *txd, *txc;
};
class SwitchBlock {
  public:
    virtual ~SwitchBlock() = default;
    virtual SwitchPins pins(int port) = 0;
    // One rising edge. Returns `irq`.
    virtual bool clock(bool reset, Bus& bus) = 0;
};

// A context in which every register and RAM starts at random values that follow from the seed.
inline VerilatedContext* random_context(uint64_t seed) {
    auto* context = new VerilatedContext;
    context->threads(1);
    context->randReset(2);
    context->randSeed(static_cast<int>(seed % 0x7FFFFFFE) + 1);  // 0 would ask for a fresh seed each run
    return context;
}

// The evaluation with `clk` low only takes in the new inputs: the design has no logic on that edge.
template <class Model>
void rising_edge(Model& model) {
    model.clk = 0;
    model.eval();
    model.clk = 1;
    model.eval();
}
