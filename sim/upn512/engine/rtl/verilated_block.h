// What the switch's library and the link's have in common. "sizes.h" is written for each build.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "sizes.h"
#include "verilated.h"
#include "verilated_syms.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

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

// One end of a link. Pins are read and written in place, as little-endian bytes.
struct PortPins {
    const void *txd, *txc;  // with a PHY, those between the link and the PHY
    void *rxd, *rxc;        // without one
    const void* tx_serdes;  // the rest with one
    void* rx_serdes;
    uint8_t *tx_clk, *rx_clk;
};

// The `PortPins` of a Verilated model, whose names begin with `prefix`. `phy` is the path of their PHY.
#if PHY_LANES
#define PORT_PINS(model, prefix, phy)                                              \
    PortPins{probe(model, phy, "txd"), probe(model, phy, "txc"), nullptr, nullptr, \
             &(model).prefix##tx_serdes, &(model).prefix##rx_serdes, &(model).prefix##tx_clk, &(model).prefix##rx_clk}
#else
#define PORT_PINS(model, prefix, phy) \
    PortPins{&(model).prefix##txd, &(model).prefix##txc, &(model).prefix##rxd, &(model).prefix##rxc}
#endif

// A signal inside a model, which its .vlt file must make public.
template <class Model>
const void* probe(Model& model, const std::string& path, const char* signal) {
    return model.contextp()->scopeFind((model.name() + ("." + path)).c_str())->varFind(signal)->datap();
}

// The line clocks of one model that rise at its next edge.
using LineEdges = std::vector<uint8_t*>;

// A switch in another library.
class SwitchBlock {
  public:
    virtual ~SwitchBlock() = default;
    virtual PortPins pins(int port) = 0;
    // One rising edge. Returns `irq`.
    virtual bool clock(bool reset, Bus& bus) = 0;
    // An edge of line clocks alone.
    virtual void clock_lines() {}
    LineEdges line_edges;
};

// An xPU in another library.
class XpuBlock {
  public:
    struct LinkPins {
        PortPins line;
        const void *status, *events;
    };
    virtual ~XpuBlock() = default;
    virtual LinkPins pins(int plane) = 0;
    // One rising edge. Returns whether its driver has something to hear.
    virtual bool clock(uint64_t cycle) = 0;
};

// All parts of one kind of an assembled switch, in a library of their own.
class Parts {
  public:
    virtual ~Parts() = default;
    // One rising edge.
    virtual void clock() = 0;
};

// `top` is anything with the switch's control pins as members.
template <class Top>
void tie_bus(Top& top) {
    top.s_axil_awprot = top.s_axil_arprot = 0;
    top.s_axil_wstrb = 0xF;
    top.s_axil_bready = top.s_axil_rready = 1;
}

template <class Top>
void drive_bus(Top& top, bool reset, const Bus& bus) {
    top.rst = reset;
    top.s_axil_awaddr = top.s_axil_araddr = bus.address;
    top.s_axil_wdata = bus.write_data;
    top.s_axil_awvalid = bus.awvalid;
    top.s_axil_wvalid = bus.wvalid;
    top.s_axil_arvalid = bus.arvalid;
}

// Returns `irq`.
template <class Top>
bool sample_bus(const Top& top, Bus& bus) {
    bus.awready = top.s_axil_awready;
    bus.wready = top.s_axil_wready;
    bus.arready = top.s_axil_arready;
    bus.answered = top.s_axil_bvalid || top.s_axil_rvalid;
    bus.refused = top.s_axil_bvalid ? top.s_axil_bresp : top.s_axil_rresp;
    bus.read_data = top.s_axil_rdata;
    return top.irq;
}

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
void rising_edge(Model& model, LineEdges& lines, bool core = true) {
    model.clk = 0;
    model.eval();
    model.clk = core;
    for (uint8_t* pin : lines) *pin = 1;
    model.eval();
    for (uint8_t* pin : lines) *pin = 0;
    lines.clear();
}

// The FST file of a model. Without a path, or in a build without tracing, it only clocks the model.
class Waves {
  public:
    explicit Waves(uint64_t period_ps) : period_ps(period_ps) {}

    template <class Model>
    void open(Model& model, const char* path) {
#if VM_TRACE
        if (!path) return;
        file = std::make_unique<VerilatedFstC>();
        model.trace(file.get(), 99);
        file->open(path);
#endif
    }

    // Cycle n of the fabric is the time from n periods to n + 1, and ends in a rising edge.
    template <class Model>
    void clock(Model& model, LineEdges& lines, uint64_t cycle) {
#if VM_TRACE
        if (file) {
            model.clk = 0;
            model.eval();
            file->dump(cycle * period_ps + period_ps / 2);
            rising_edge(model, lines);
            file->dump((cycle + 1) * period_ps);
            return;
        }
#endif
        rising_edge(model, lines);
    }

  private:
    uint64_t period_ps;
#if VM_TRACE
    std::unique_ptr<VerilatedFstC> file;
#endif
};
